// Package web serves the live report, the pages of services and findings, past reports, metrics and health checks.
package web

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"consul-auditor/internal/store"
)

// shutdownGrace is how long requests under way may take once the server is told to stop.
const shutdownGrace = 1500 * time.Millisecond

// Config says where to listen, who may read, and what there is to serve.
type Config struct {
	Listen string
	// Token, if set, is asked for as a bearer token or Basic password.
	Token string
	// ProxyAuthenticates says that a proxy in front decides who may read.
	ProxyAuthenticates bool
	// AllowSilences turns on the routes that start and end silences. PublicURL is an origin that may use them.
	AllowSilences bool
	PublicURL     string
	Feed          *Feed
	Ready         func() bool
	// State is a reader of the state file. It, Metrics and Archive may be nil.
	State   *store.Store
	Metrics http.Handler
	Archive *Archive
	Version string
	Log     *slog.Logger

	// pageSize is zero for the usual one.
	pageSize pageSize
}

// Server is an HTTP server that has bound its address.
type Server struct {
	listener net.Listener
	http     *http.Server
}

// New binds the address. It refuses one beyond loopback that would show reports to anybody.
func New(c Config) (*Server, error) {
	c.Log = cmp.Or(c.Log, slog.New(slog.DiscardHandler))
	c.Archive = cmp.Or(c.Archive, NewArchive("", 0))
	if err := c.checkSilences(); err != nil {
		return nil, err
	}
	addr, err := c.address()
	if err != nil {
		return nil, err
	}
	listener, err := net.ListenTCP("tcp", addr)
	if err != nil {
		return nil, err
	}
	return &Server{listener, &http.Server{
		Handler:           routes(c),
		ReadHeaderTimeout: 5 * time.Second,
		ReadTimeout:       10 * time.Second,
		WriteTimeout:      time.Minute,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          slog.NewLogLogger(c.Log.Handler(), slog.LevelWarn),
	}}, nil
}

// address resolves Listen once, so that the address that is judged is the one that is bound.
func (c Config) address() (*net.TCPAddr, error) {
	addr, err := net.ResolveTCPAddr("tcp", c.Listen)
	if err != nil {
		return nil, fmt.Errorf("listen address %q is not HOST:PORT: %w", c.Listen, err)
	}
	if !addr.IP.IsLoopback() && c.Token == "" && !c.ProxyAuthenticates {
		return nil, fmt.Errorf("listen address %q is not loopback, and a report shows what Consul's ACLs protect: "+
			"set AUDITOR_HTTP_TOKEN, or serve.proxy_authenticates if a proxy in front checks who may read", c.Listen)
	}
	return addr, nil
}

// Addr is the bound address, as HOST:PORT.
func (s *Server) Addr() string { return s.listener.Addr().String() }

// Serve answers requests until the context ends, and then returns nil within two seconds.
func (s *Server) Serve(ctx context.Context) error {
	stopped := make(chan error, 1)
	go func() { stopped <- s.http.Serve(s.listener) }()
	select {
	case err := <-stopped:
		return fmt.Errorf("serve HTTP: %w", err)
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownGrace)
	defer cancel()
	if s.http.Shutdown(grace) != nil {
		_ = s.http.Close() // Cuts off clients that are too slow to wait for.
	}
	<-stopped
	return nil
}
