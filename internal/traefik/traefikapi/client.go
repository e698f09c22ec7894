// Package traefikapi reads the routers of one or more Traefiks.
package traefikapi

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/credential"
	"consul-auditor/internal/readonly"
	"consul-auditor/internal/traefik"
)

const (
	program        = "Traefik"
	requestTimeout = 10 * time.Second
	// maxAnswer holds some 100,000 routers.
	maxAnswer = 128 << 20
	// provider starts the name of the Consul catalog provider, to which Consul Enterprise adds a namespace.
	provider = "consulcatalog"
)

// Config says which Traefiks to ask.
type Config struct {
	URLs       []string
	Datacenter string
	credential.Access
}

// Client is used by one goroutine at a time.
type Client struct {
	config Config
	bases  []*url.URL
	http   *http.Client
	last   *traefik.Served
}

// New checks the settings. It makes no request.
func New(c Config) (*Client, error) {
	transport, err := c.Transport(program)
	if err != nil {
		return nil, err
	}
	client := &Client{config: c, http: &http.Client{
		Timeout: requestTimeout, Transport: readonly.Transport(transport),
		// A redirect would carry the credentials elsewhere.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	for _, raw := range c.URLs {
		base, err := c.URL(program, strings.TrimSuffix(strings.TrimRight(raw, "/"), "/api"))
		if err != nil {
			return nil, err
		}
		client.bases = append(client.bases, base)
	}
	return client, nil
}

// Read fails unless every Traefik answers: the one that does not may serve what the others lack.
// It gives the same value as last time if nothing has changed.
func (c *Client) Read(ctx context.Context) (*traefik.Served, error) {
	served := &traefik.Served{Datacenter: strings.ToLower(c.config.Datacenter), Routers: map[traefik.RouterName][]traefik.ServedRouter{}}
	for _, base := range c.bases {
		if err := c.addRouters(ctx, base, served); err != nil {
			return nil, fmt.Errorf("%s: %w", base, err)
		}
	}
	if !reflect.DeepEqual(served, c.last) {
		c.last = served
	}
	return c.last, nil
}

type router struct {
	Rule, Status string
	Error        []string
}

func (c *Client) addRouters(ctx context.Context, base *url.URL, served *traefik.Served) error {
	overview, err := get[struct{ Providers []string }](ctx, c, base, "api/overview")
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(overview.Providers, func(name string) bool { return strings.EqualFold(name, provider) }) {
		return errors.New("it is no Traefik with the Consul catalog provider")
	}
	raw, err := get[struct{ Routers, TCPRouters, UDPRouters map[string]router }](ctx, c, base, "api/rawdata")
	if err != nil {
		return err
	}
	for protocol, routers := range map[string]map[string]router{"http": raw.Routers, "tcp": raw.TCPRouters, "udp": raw.UDPRouters} {
		for _, qualified := range slices.Sorted(maps.Keys(routers)) {
			at := strings.LastIndexByte(qualified, '@')
			if at < 0 || !strings.HasPrefix(qualified[at+1:], provider) {
				continue
			}
			name, r := traefik.RouterName{Protocol: protocol, Name: qualified[:at]}, routers[qualified]
			served.Routers[name] = append(served.Routers[name], traefik.ServedRouter{Rule: r.Rule, Disabled: r.Status == "disabled", Errors: r.Error})
		}
	}
	return nil
}

func get[T any](ctx context.Context, c *Client, base *url.URL, path string) (value T, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, base.JoinPath(path).String(), nil)
	if err != nil {
		return value, err
	}
	if authorization := c.config.Authorization(); authorization != "" {
		request.Header.Set("Authorization", authorization)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return value, cmp.Or(errors.Unwrap(err), err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return value, fmt.Errorf("/%s answered %d", path, response.StatusCode)
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, maxAnswer)).Decode(&value); err != nil {
		return value, fmt.Errorf("the answer of /%s is not Traefik's, is cut short or is over 128 MiB", path)
	}
	return value, nil
}
