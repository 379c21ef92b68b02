package reach

import (
	"errors"
	"fmt"
	"log/slog"
	"strconv"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/orthant/orthant/node/internal/mesh"
)

// ListenEverywhere tries a port first, and returns the one that it got. It needs TCP on IPv4. It adds the rest on the same port, where
// the host has them.
func ListenEverywhere(m *mesh.Mesh, first uint16, withQUIC bool, log *slog.Logger) (uint16, error) {
	on := func(format string, port uint16) error { return m.Listen(ma.StringCast(fmt.Sprintf(format, port))) }
	const required = "/ip4/0.0.0.0/tcp/%d"
	if taken := on(required, first); taken != nil {
		if err := on(required, 0); err != nil {
			return 0, errors.Join(taken, err)
		}
		log.Info("the last run's port is taken, so this one has another", "port", first)
	}
	port, err := strconv.ParseUint(m.Listening()[0][1].Value(), 10, 16)
	if err != nil {
		return 0, err
	}
	optional := []string{"/ip6/::/tcp/%d"}
	if withQUIC {
		optional = append(optional, "/ip4/0.0.0.0/udp/%d/quic-v1", "/ip6/::/udp/%d/quic-v1")
	}
	for _, format := range optional {
		if err := on(format, uint16(port)); err != nil {
			log.Debug("not listening", "error", err)
		}
	}
	return uint16(port), nil
}
