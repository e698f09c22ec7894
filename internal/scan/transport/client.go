// Package transport sends GET requests to one Consul agent, within a budget of requests and connections, and tries them again.
package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/readonly"
)

const (
	// MaxConnections leaves two of the 32 that are promised spare, for those that Consul has not yet seen closed.
	MaxConnections = 30
	dialTimeout    = 3 * time.Second
)

// Config says how to reach Consul. What is empty comes from the CONSUL_* variables, as in the Consul CLI.
type Config struct {
	Address, Token, TokenFile                            string
	CAFile, CAPath, ClientCert, ClientKey, TLSServerName string
	// MaxRate caps requests a second, after a burst that a full read fits in. 0 is no cap.
	MaxRate int
	// OnRequest hears of each request: its HTTP status, or 0 if there was no answer.
	OnRequest func(status int)

	// Budget is set in a client's own copy, so that clients made from that copy share it.
	budget *budget
}

// Client reads one Consul agent.
type Client struct {
	config Config
	// Typed serves the small reads. Catalog reads go over http, to be decoded as they arrive.
	Typed   *api.Client
	http    *http.Client
	baseURL string
	address string
	token   *tokenSource
	Budget  *budget
	// connections holds a value for each request in flight.
	connections chan struct{}
	// silentUntil, in Unix nanoseconds, is how long one of the servers behind the address is believed to give no answers.
	silentUntil atomic.Int64
	// otherAgent is true unless the catalog is read through this client. Its refusals then slow nobody else.
	otherAgent bool
	// Namespace and partition are the default scope, from CONSUL_NAMESPACE and CONSUL_PARTITION.
	Namespace, Partition string
}

// New prepares a client. It makes no request.
func New(config Config) (*Client, error) {
	settings := api.DefaultConfig()
	tls := &settings.TLSConfig
	tls.CAFile = cmp.Or(config.CAFile, tls.CAFile)
	tls.CAPath = cmp.Or(config.CAPath, tls.CAPath)
	tls.CertFile = cmp.Or(config.ClientCert, tls.CertFile)
	tls.KeyFile = cmp.Or(config.ClientKey, tls.KeyFile)
	tls.Address = cmp.Or(config.TLSServerName, tls.Address)
	tlsConfig, err := api.SetupTLSConfig(tls)
	if err != nil {
		return nil, fmt.Errorf("set up TLS for Consul: %w", err)
	}
	token, err := newTokenSource(config, settings)
	if err != nil {
		return nil, err
	}
	base, socket, err := parseAddress(cmp.Or(config.Address, settings.Address), settings.Scheme)
	if err != nil {
		return nil, err
	}
	if password, set := base.User.Password(); set {
		settings.HttpAuth = &api.HttpBasicAuth{Username: base.User.Username(), Password: password}
	}
	base.User = nil

	dialer := &net.Dialer{Timeout: dialTimeout}
	transport := &http.Transport{
		Proxy: http.ProxyFromEnvironment, DialContext: dialer.DialContext,
		TLSClientConfig: tlsConfig, TLSHandshakeTimeout: dialTimeout,
		MaxConnsPerHost: MaxConnections, MaxIdleConnsPerHost: MaxConnections,
		IdleConnTimeout: time.Minute, ReadBufferSize: 32 << 10,
		// On one machine, compressing costs more than it saves.
		DisableCompression: base.Hostname() == "localhost" || net.ParseIP(base.Hostname()).IsLoopback(),
	}
	otherAgent := config.budget != nil
	if !otherAgent {
		config.budget = newBudget(config.MaxRate)
	}
	c := &Client{
		config: config, baseURL: base.String(), address: base.String(), token: token,
		Budget: config.budget, otherAgent: otherAgent, connections: make(chan struct{}, MaxConnections),
		Namespace: settings.Namespace, Partition: settings.Partition,
	}
	if socket != "" {
		c.address = "unix://" + socket
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dialer.DialContext(ctx, "unix", socket)
		}
	}
	c.http = &http.Client{
		Transport: readonly.Transport(&credentials{transport, token, settings.HttpAuth, config.OnRequest}),
		// A redirect would carry the token elsewhere.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	c.Typed, err = api.NewClient(&api.Config{
		Address: c.baseURL, Scheme: base.Scheme, TokenFile: token.path,
		HttpClient: &http.Client{Transport: unscoped{c.http.Transport}, CheckRedirect: c.http.CheckRedirect},
	})
	return c, err
}

// To gives a client of another agent, with the same token, TLS settings and budget.
func (c *Client) To(address string) (*Client, error) {
	config := c.config
	config.Address = address
	return New(config)
}

// Token is the one that requests carry now, or "".
func (c *Client) Token() string { return c.token.get() }

// HasToken reports whether requests carry one now.
func (c *Client) HasToken() bool { return c.token.get() != "" }

// TokenIsLost reports a token file that has never held a token. Anonymous access is then an accident.
func (c *Client) TokenIsLost() bool { return c.token.path != "" && !c.HasToken() }

// Address is where Consul is, without credentials.
func (c *Client) Address() string { return c.address }

func parseAddress(address, scheme string) (base *url.URL, socket string, err error) {
	if socket, ok := strings.CutPrefix(address, "unix://"); ok {
		return &url.URL{Scheme: "http", Host: "localhost"}, socket, nil
	}
	if !strings.Contains(address, "://") {
		address = scheme + "://" + address
	}
	base, err = url.Parse(strings.TrimSuffix(address, "/"))
	if err != nil || base.Host == "" || !slices.Contains([]string{"http", "https"}, base.Scheme) {
		// The address is not quoted: it may hold a password.
		return nil, "", errors.New("the Consul address must be HOST:PORT, or an http://, https:// or unix:// URL")
	}
	if scheme == "https" {
		base.Scheme = scheme
	}
	return base, "", nil
}

// credentials signs each request with the token of the moment.
type credentials struct {
	next      http.RoundTripper
	token     *tokenSource
	auth      *api.HttpBasicAuth
	onRequest func(status int)
}

func (t *credentials) RoundTrip(r *http.Request) (*http.Response, error) {
	signed := *r
	signed.Header = http.Header{"User-Agent": {"consul-auditor"}}
	if token := t.token.get(); token != "" {
		signed.Header["X-Consul-Token"] = []string{token}
	}
	if t.auth != nil {
		signed.SetBasicAuth(t.auth.Username, t.auth.Password)
	}
	response, err := t.next.RoundTrip(&signed)
	if t.onRequest != nil {
		if err != nil {
			t.onRequest(0)
		} else {
			t.onRequest(response.StatusCode)
		}
	}
	return response, err
}

// unscoped undoes the typed client's habit of adding CONSUL_NAMESPACE and CONSUL_PARTITION to every
// request, which Community Edition refuses.
type unscoped struct{ next http.RoundTripper }

func (t unscoped) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	query := r.URL.Query()
	query.Del("ns")
	if !strings.HasSuffix(r.URL.Path, "/v1/namespaces") {
		query.Del("partition")
	}
	r.URL.RawQuery = query.Encode()
	return t.next.RoundTrip(r)
}
