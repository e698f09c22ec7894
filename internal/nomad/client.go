package nomad

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/hashicorp/nomad/api"

	"consul-auditor/internal/readonly"
)

const (
	maxConnections = 4
	maxTries       = 3
	requestTimeout = 30 * time.Second
)

// client reads Nomad's HTTP API.
type client struct {
	raw      *api.Raw
	clock    *serverClock
	pageSize int32
	secrets  []string
	// hasWorkloadIdentity is true where the token is a JWT.
	hasWorkloadIdentity bool
}

func newClient(config *api.Config) (*client, error) {
	address, err := url.Parse(config.Address)
	// The address is not quoted, as it may hold a password.
	if err != nil || !slices.Contains([]string{"http", "https", "unix"}, address.Scheme) {
		return nil, errors.New("NOMAD_ADDR must be a URL such as https://nomad.example.com:4646")
	}
	transport := &http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{MinVersion: tls.VersionTLS12},
		MaxConnsPerHost: maxConnections, MaxIdleConnsPerHost: maxConnections, IdleConnTimeout: time.Minute,
	}
	if address.Scheme == "unix" {
		transport.Proxy = nil
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", address.Path)
		}
	}
	if err := api.ConfigureTLS(&http.Client{Transport: transport}, config.TLSConfig); err != nil {
		return nil, fmt.Errorf("set up TLS for Nomad: %w", err)
	}
	clock := &serverClock{next: transport}
	config.HttpClient = &http.Client{
		Transport: readonly.Transport(clock), Timeout: requestTimeout,
		// A redirect would carry the token to another host.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	nomad, err := api.NewClient(config)
	if err != nil {
		return nil, err
	}
	c := &client{raw: nomad.Raw(), clock: clock, pageSize: 1000, hasWorkloadIdentity: strings.Count(config.SecretID, ".") == 2}
	if config.SecretID != "" {
		c.secrets = []string{config.SecretID}
	}
	return c, nil
}

// serverClock tells Nomad's time, so that a wrong clock here does not make a fresh change look old.
type serverClock struct {
	next  http.RoundTripper
	ahead atomic.Int64
}

func (c *serverClock) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := c.next.RoundTrip(r)
	if err == nil {
		if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
			c.ahead.Store(int64(time.Until(date)))
		}
	}
	return response, err
}

func (c *serverClock) now() time.Time { return time.Now().Add(time.Duration(c.ahead.Load())) }

func statusOf(err error) int {
	if answer, ok := errors.AsType[api.UnexpectedResponseError](err); ok {
		return answer.StatusCode()
	}
	return 0
}

// isRefusal reports an answer that asking again will not change.
func isRefusal(err error) bool {
	status := statusOf(err)
	return status >= 300 && status < 500 && status != http.StatusTooManyRequests
}

func get[T any](ctx context.Context, c *client, path string, options api.QueryOptions) (T, error) {
	answer, _, err := getPage[T](ctx, c, path, options)
	return answer, err
}

func getPage[T any](ctx context.Context, c *client, path string, options api.QueryOptions) (answer T, next string, err error) {
	answer, err = backoff.Retry(ctx, func() (answer T, err error) {
		meta, err := c.raw.Query(path, &answer, options.WithContext(ctx))
		_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
		// A Nomad that hangs is not waited for twice.
		if untrusted || isRefusal(err) || os.IsTimeout(err) {
			return answer, backoff.Permanent(err)
		}
		if err == nil {
			next = meta.NextToken
		}
		return answer, err
	}, backoff.WithMaxTries(maxTries))
	return answer, next, err
}

// list reads every page of a list, across all namespaces.
func list[T any](ctx context.Context, c *client, path string, options api.QueryOptions) ([]T, error) {
	var all []T
	options.Namespace, options.PerPage = api.AllNamespacesNamespace, c.pageSize
	for {
		page, next, err := getPage[[]T](ctx, c, path, options)
		switch {
		case err != nil:
			return nil, err
		case next == "":
			return append(all, page...), nil
		case next == options.NextToken:
			return nil, fmt.Errorf("the pages of %s do not advance", path)
		}
		all, options.NextToken = append(all, page...), next
	}
}

// explain makes an error short and free of secrets: its text may come from any proxy on the way.
func (c *client) explain(err error) error {
	switch statusOf(err) {
	case http.StatusForbidden:
		return errors.New("read Nomad: permission denied; NOMAD_TOKEN must be a valid token with the read-job capability")
	case 0:
		return fmt.Errorf("read Nomad: %w", err)
	}
	text, _, _ := strings.Cut(err.Error(), "\n")
	for _, secret := range c.secrets {
		text = strings.ReplaceAll(text, secret, "<token>")
	}
	return fmt.Errorf("read Nomad: %.200s", text)
}
