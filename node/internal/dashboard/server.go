// Package dashboard is a peer's read-only HTTP face: Prometheus metrics, a
// health check, and a page, embedded in the binary, that draws the fleet.
package dashboard

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"
)

//go:embed web
var embedded embed.FS

// policy lets the page load only what this server holds, and turns any attempt
// to parse a string as markup into an error.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

const (
	// requestTimeout bounds one request, and so the lookup behind it.
	requestTimeout = 30 * time.Second
	// maxHeader leaves room for the longest requirement in a URL.
	maxHeader = 64 << 10
)

// Source is what a server shows.
type Source struct {
	// Views are served at /api/NAME.
	Views map[string]View
	// Health returns nil for a peer that is doing its job, and otherwise why not.
	Health func(context.Context) error
	Read   func(context.Context) (Reading, error)
}

// A Server serves one peer's dashboard.
type Server struct {
	http   *http.Server
	url    string
	served chan struct{}
}

// Listen serves on addr, which is host:port, or a port alone for loopback.
// Requests in progress end with ctx.
func Listen(ctx context.Context, addr string, source Source) (*Server, error) {
	host, port, err := splitAddr(addr)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(host, port))
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address, or port 0 for any that is free", err)
	}
	bound := listener.Addr().(*net.TCPAddr).AddrPort()
	names := hostNames(host, bound.Addr())
	if bound.Addr().IsUnspecified() {
		host = "localhost"
	}
	s := &Server{
		url:    "http://" + net.JoinHostPort(host, fmt.Sprint(bound.Port())) + "/",
		served: make(chan struct{}),
		http: &http.Server{
			Handler:        guard(names, routes(source)),
			BaseContext:    func(net.Listener) context.Context { return ctx },
			ReadTimeout:    requestTimeout,
			WriteTimeout:   2 * requestTimeout,
			MaxHeaderBytes: maxHeader,
		},
	}
	go func() {
		defer close(s.served)
		_ = s.http.Serve(listener) // ends with Close
	}()
	return s, nil
}

// URL is where a browser on this machine finds the dashboard.
func (s *Server) URL() string { return s.url }

// Close stops listening and drops every connection.
func (s *Server) Close() error {
	err := s.http.Close()
	<-s.served
	return err
}

func splitAddr(addr string) (host, port string, err error) {
	if !strings.Contains(addr, ":") {
		addr = ":" + addr
	}
	host, port, err = net.SplitHostPort(addr)
	if err != nil || port == "" || strings.Trim(port, "0123456789") != "" {
		return "", "", errors.New("write a port, like 8080, or a host and a port, like 0.0.0.0:8080")
	}
	if host == "" {
		host = "127.0.0.1"
	}
	return host, port, nil
}

// hostNames lists the names under which the server answers.
func hostNames(given string, bound netip.Addr) []string {
	names := []string{"localhost", strings.ToLower(given)}
	if machine, err := os.Hostname(); err == nil && !bound.IsLoopback() {
		machine = strings.ToLower(machine)
		short, _, _ := strings.Cut(machine, ".")
		names = append(names, machine, short, short+".local")
	}
	return names
}

func routes(source Source) http.Handler {
	mux := http.NewServeMux()
	web, _ := fs.Sub(embedded, "web")
	mux.Handle("GET /", http.FileServerFS(web))
	mux.Handle("GET /api/{view}", newAPI(source))
	mux.Handle("GET /metrics", metrics(source.Read))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, r *http.Request) {
		if err := source.Health(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	return mux
}

// guard refuses a request made to a foreign name: any web page can point a name
// of its own at this address, and its scripts could then read the answers.
func guard(names []string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		if !knownHost(names, r.Host) {
			http.Error(w, "unknown Host: use this peer's IP address, or start it with that name in --http", http.StatusForbidden)
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
		defer cancel()
		next.ServeHTTP(w, r.WithContext(ctx))
	})
}

func knownHost(names []string, header string) bool {
	host, _, err := net.SplitHostPort(header)
	if err != nil {
		host = strings.Trim(header, "[]")
	}
	if _, err := netip.ParseAddr(host); err == nil {
		return true
	}
	return slices.Contains(names, strings.ToLower(strings.TrimSuffix(host, ".")))
}
