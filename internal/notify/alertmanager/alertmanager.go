// Package alertmanager keeps a Prometheus Alertmanager's alerts in step with the findings, through its v2 API.
package alertmanager

import (
	"bytes"
	"cmp"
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

// Config says where to send.
type Config struct {
	// URLs are those of each member of a cluster: members share silences, but no alerts.
	URLs []string
	// Token is a bearer token. Username and Password are for basic authentication.
	Token, Username, Password string
	// Reread gives the token and the password as their files have them now. It may be nil.
	Reread func() (token, password string)
	// CA holds the PEM certificates to trust in the place of the system's, or is empty.
	CA []byte
	// Lifetime is how long an alert fires after it was last sent.
	Lifetime    time.Duration
	MinSeverity finding.Severity
	// Audit is the audit's name, and PublicURL where people reach the live report. Both may be empty.
	Audit, PublicURL string
	// DefaultAudit labels the alerts of an audit that has no name.
	DefaultAudit string
	// Heartbeat is how long the alert auditor-heartbeat fires after a complete audit. Zero sends none.
	Heartbeat time.Duration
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
		if shared.authorization() != "" && !post.IsPrivate(base) {
			return nil, errors.New("with credentials, an Alertmanager URL must be https, or http on loopback")
		}
		r := shared
		r.url = base.JoinPath("api/v2/alerts").String()
		key := "alertmanager:" + base.String()
		if !slices.ContainsFunc(integrations, func(i notify.Integration) bool { return i.Key == key }) {
			integrations = append(integrations, notify.Integration{
				Receiver: &r, Kind: notify.Alertmanager, Name: "Alertmanager " + base.String(), Key: key,
				Mirrors: true, MinSeverity: c.MinSeverity, Audit: cmp.Or(c.Audit, c.DefaultAudit), Heartbeat: c.Heartbeat > 0,
			})
		}
	}
	return integrations, nil
}

type receiver struct {
	Config
	url    string
	client *http.Client
	// theirTime is what Alertmanager's clock showed at askedAt, which is by the monotonic clock.
	theirTime, askedAt time.Time
}

// newReceiver gives one that lacks its URL.
func newReceiver(c Config) (r receiver, err error) {
	r.Config = c
	switch {
	case c.Token != "" && c.Username != "":
		return r, errors.New("give Alertmanager either a token or a username")
	case (c.Username == "") != (c.Password == ""):
		return r, errors.New("an Alertmanager username needs a password, and a password a username")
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

// authorization keeps to the first credentials while their file is being replaced.
func (r *receiver) authorization() string {
	var token, password string
	if r.Reread != nil {
		token, password = r.Reread()
	}
	switch {
	case r.Token != "":
		return "Bearer " + cmp.Or(token, r.Token)
	case r.Username != "":
		return "Basic " + base64.StdEncoding.EncodeToString([]byte(r.Username+":"+cmp.Or(password, r.Password)))
	}
	return ""
}

// Notify may be called again after a failure. Alertmanager takes an alert any number of times.
func (r *receiver) Notify(ctx context.Context, batch *notify.Batch) (notify.Receipt, error) {
	if r.DryRun != nil {
		return notify.Receipt{}, post.Print(r.DryRun, r.alerts(batch, time.Now(), 0))
	}
	var err error
	if r.askedAt.IsZero() {
		err = r.send(ctx, []alert{})
	}
	if err == nil {
		err = r.send(ctx, r.alerts(batch, time.Now(), r.skew()))
	}
	return notify.Receipt{}, post.Explain(err, nil) // The credentials are in a header, which no error quotes.
}

// skew is how far Alertmanager's clock is ahead, if that is enough to matter. It ends an alert by its own clock.
func (r *receiver) skew() time.Duration {
	skew := r.theirTime.Add(time.Since(r.askedAt)).Sub(time.Now().UTC())
	if r.theirTime.IsZero() || skew.Abs() < clockSlack/2 {
		return 0
	}
	return skew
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
	if authorization := r.authorization(); authorization != "" {
		request.Header.Set("Authorization", authorization)
	}
	response, err := r.client.Do(request)
	if err != nil {
		return err
	}
	r.theirTime, _ = http.ParseTime(response.Header.Get("Date")) // Without one, the clocks are taken to agree.
	r.askedAt = time.Now()
	return response.Body.Close()
}
