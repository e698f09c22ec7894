// Package alertmanager keeps a Prometheus Alertmanager's alerts in step with the findings, through its v2 API.
package alertmanager

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/notify"
	"consul-auditor/internal/notify/post"
)

// alertsPerRequest keeps a request under the 1 MB that a proxy in front commonly takes.
const alertsPerRequest = 200

// Config says where to send.
type Config struct {
	// URLs are those of each member of a cluster: members share silences, but no alerts.
	URLs []string
	// Token is a bearer token. Username and Password are for basic authentication.
	Token, Username, Password string
	// CA holds the PEM certificates to trust in the place of the system's, or is empty.
	CA []byte
	// Lifetime is how long an alert fires after it was last sent.
	Lifetime    time.Duration
	MinSeverity finding.Severity
	// Audit is the audit's name, and PublicURL where people reach the live report. Both may be empty.
	Audit, PublicURL string
	// DryRun gets the alerts as JSON. Nothing is then sent.
	DryRun io.Writer
}

// ParseURL checks the address of an Alertmanager. Its error does not quote it.
func ParseURL(raw string) (*url.URL, error) {
	parsed, err := url.Parse(strings.TrimRight(strings.TrimSpace(raw), "/"))
	switch {
	case err != nil, parsed.Host == "", parsed.Scheme != "http" && parsed.Scheme != "https", strings.ContainsAny(raw, "?#"):
		return nil, errors.New("an Alertmanager URL must be like http://alertmanager:9093")
	case parsed.User != nil:
		return nil, errors.New("an Alertmanager URL must hold no credentials: use alertmanager.username and password_file")
	}
	return parsed, nil
}

// Integrations checks the settings, and gives a receiver for each URL. It sends nothing.
func Integrations(c Config) ([]notify.Integration, error) {
	if len(c.URLs) == 0 {
		return nil, nil
	}
	shared, err := newReceiver(c)
	if err != nil {
		return nil, err
	}
	var integrations []notify.Integration
	for _, raw := range c.URLs {
		base, err := ParseURL(raw)
		if err != nil {
			return nil, err
		}
		if shared.authorization != "" && !post.IsPrivate(base) {
			return nil, errors.New("with credentials, an Alertmanager URL must be https, or http on loopback")
		}
		r := shared
		r.url = base.JoinPath("api/v2/alerts").String()
		key := "alertmanager:" + base.String()
		if !slices.ContainsFunc(integrations, func(i notify.Integration) bool { return i.Key == key }) {
			integrations = append(integrations, notify.Integration{
				Receiver: &r, Kind: notify.Alertmanager, Name: "Alertmanager " + base.String(), Key: key,
				Mirrors: true, MinSeverity: c.MinSeverity,
			})
		}
	}
	return integrations, nil
}

type receiver struct {
	Config
	url, authorization string
	client             *http.Client
}

// newReceiver gives one that lacks its URL.
func newReceiver(c Config) (r receiver, err error) {
	r.Config = c
	switch {
	case c.Token != "" && c.Username != "":
		return r, errors.New("give Alertmanager either a token or a username")
	case (c.Username == "") != (c.Password == ""):
		return r, errors.New("an Alertmanager username needs a password, and a password a username")
	case c.Token != "":
		r.authorization = "Bearer " + c.Token
	case c.Username != "":
		r.authorization = "Basic " + base64.StdEncoding.EncodeToString([]byte(c.Username+":"+c.Password))
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	if len(c.CA) > 0 {
		transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
		if !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(c.CA) {
			return r, errors.New("alertmanager.ca_file holds no PEM certificate")
		}
	}
	r.client = post.NewClient(post.Transport{Base: transport})
	r.PublicURL, err = notify.LinkBase(c.PublicURL)
	return r, err
}

// Notify may send part of a batch and then fail. Alertmanager takes an alert any number of times.
func (r *receiver) Notify(ctx context.Context, batch *notify.Batch) (notify.Receipt, error) {
	alerts := r.alerts(batch, time.Now())
	if r.DryRun != nil {
		return notify.Receipt{}, post.Print(r.DryRun, alerts)
	}
	for some := range slices.Chunk(alerts, alertsPerRequest) {
		if err := r.send(ctx, some); err != nil {
			return notify.Receipt{}, post.Explain(err, nil) // The credentials are in a header, which no error quotes.
		}
	}
	return notify.Receipt{}, nil
}

func (r *receiver) send(ctx context.Context, alerts []alert) error {
	body, err := json.Marshal(alerts)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, r.url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	if r.authorization != "" {
		request.Header.Set("Authorization", r.authorization)
	}
	response, err := r.client.Do(request)
	if err != nil {
		return err
	}
	return response.Body.Close()
}
