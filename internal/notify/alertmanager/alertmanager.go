// Package alertmanager keeps a Prometheus Alertmanager's alerts in step with the findings, through its v2 API.
package alertmanager

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"time"

	"consul-auditor/internal/credential"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/notify"
	"consul-auditor/internal/notify/post"
)

// Config says where to send.
type Config struct {
	// URLs are those of each member of a cluster: members share silences, but no alerts.
	URLs []string
	credential.Access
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

// Program names it in errors.
const Program = "Alertmanager"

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
		base, err := c.URL(Program, raw)
		if err != nil {
			return nil, err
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
	transport, err := c.Transport(Program)
	if err != nil {
		return r, err
	}
	r.client = post.NewClient(post.Transport{Base: transport})
	r.PublicURL, err = notify.LinkBase(c.PublicURL)
	return r, err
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
	if authorization := r.Authorization(); authorization != "" {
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
