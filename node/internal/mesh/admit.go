package mesh

import (
	"context"
	"io"
	"net"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/sec"
	"github.com/libp2p/go-libp2p/p2p/net/upgrader"
	"github.com/libp2p/go-libp2p/p2p/security/noise"
)

// certifiedProtocol is Noise, and then an Admitter's exchange. A mesh that has it offers nothing else.
const certifiedProtocol = "/orthant/certified/1"

// A Handshake is a connection that is encrypted and authenticated, and carries no stream yet.
type Handshake struct {
	io.ReadWriter
	Local, Remote peer.ID
	// Dialled is true at one end, which speaks first.
	Dialled bool
}

// An Admitter decides whether a connection may be used, and refuses it by returning an error. Its reads and writes fail
// once ctx has ended.
type Admitter func(ctx context.Context, conn Handshake) error

// A Denial is an Admitter's reason, or that of the other end, for the user who dialled.
type Denial struct{ Reason string }

func (d *Denial) Error() string { return d.Reason }

func newSecurity(key crypto.PrivKey, muxers []upgrader.StreamMuxer, admit Admitter) (sec.SecureTransport, error) {
	if admit == nil {
		return noise.New(noise.ID, key, muxers)
	}
	inner, err := noise.New(certifiedProtocol, key, muxers)
	return &admitting{inner, admit}, err
}

type admitting struct {
	*noise.Transport
	admit Admitter
}

func (a *admitting) SecureInbound(ctx context.Context, plain net.Conn, id peer.ID) (sec.SecureConn, error) {
	conn, err := a.Transport.SecureInbound(ctx, plain, id)
	if err != nil {
		return nil, err
	}
	return conn, a.run(ctx, conn, false)
}

func (a *admitting) SecureOutbound(ctx context.Context, plain net.Conn, id peer.ID) (sec.SecureConn, error) {
	conn, err := a.Transport.SecureOutbound(ctx, plain, id)
	if err != nil {
		return nil, err
	}
	return conn, a.run(ctx, conn, true)
}

func (a *admitting) run(ctx context.Context, conn sec.SecureConn, dialled bool) error {
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	err := a.admit(ctx, Handshake{ReadWriter: conn, Local: conn.LocalPeer(), Remote: conn.RemotePeer(), Dialled: dialled})
	if !stop() {
		return ctx.Err()
	}
	return err
}
