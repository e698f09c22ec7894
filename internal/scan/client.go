package scan

import (
	"cmp"
	"log/slog"

	"consul-auditor/internal/scan/transport"
)

// Config says how to reach Consul. What is empty comes from the CONSUL_* variables, as in the Consul CLI.
type Config struct {
	Address, Token, TokenFile                            string
	CAFile, CAPath, ClientCert, ClientKey, TLSServerName string
	// MaxRate caps requests a second, after a burst that a full read fits in. 0 is no cap.
	MaxRate int
	// CheckOutput keeps the first line of the output of each check that is not passing.
	CheckOutput bool
	// OnRequest hears of each request: its HTTP status, or 0 if there was no answer.
	OnRequest func(status int)
	// OnProgress hears how far a full read has come.
	OnProgress func(done, total int)
	// OnFullRead hears why a site is read in full.
	OnFullRead func(Reason)
	// Log may be nil.
	Log *slog.Logger
}

// Client reads the catalog through one Consul agent.
type Client struct {
	*transport.Client
	config Config
	log    *slog.Logger
}

// New prepares a client. It makes no request.
func New(c Config) (*Client, error) {
	connection, err := transport.New(transport.Config{
		Address: c.Address, Token: c.Token, TokenFile: c.TokenFile,
		CAFile: c.CAFile, CAPath: c.CAPath, ClientCert: c.ClientCert, ClientKey: c.ClientKey, TLSServerName: c.TLSServerName,
		MaxRate: c.MaxRate, OnRequest: c.OnRequest,
	})
	if err != nil {
		return nil, err
	}
	return &Client{Client: connection, config: c, log: cmp.Or(c.Log, slog.New(slog.DiscardHandler))}, nil
}
