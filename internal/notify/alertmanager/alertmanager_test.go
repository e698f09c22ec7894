package alertmanager

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"time"

	"consul-auditor/internal/credential"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/notify"
	"consul-auditor/internal/testkit/alertmanagertest"
	"consul-auditor/internal/testkit/testenv"
)

const secretText = "s3cr3t-of-the-test"

func receiverOf(t *testing.T, c Config, address string) *receiver {
	t.Helper()
	c.URLs = []string{address}
	c.Lifetime = 26 * time.Hour
	integrations, err := Integrations(c)
	testenv.Must(t, err)
	return integrations[0].Receiver.(*receiver)
}

func batchOf(reason notify.Reason, findings ...finding.Finding) *notify.Batch {
	batch := &notify.Batch{Report: &finding.Result{}}
	batch.Findings[reason] = findings
	return batch
}

func TestAnAlertEndsAlthoughTheAuditorsClockIsAhead(t *testing.T) {
	server := alertmanagertest.Start(t)
	r := receiverOf(t, Config{}, server.URL)
	f := finding.Finding{ID: "1", Rule: "tag-drift", Severity: finding.Error, FirstSeen: time.Now().Add(-time.Hour)}
	for reason, firing := range []int{notify.Opened: 1, notify.Worsened: 1, notify.Missed: 0} {
		testenv.Must(t, r.send(context.Background(), r.alerts(batchOf(notify.Reason(reason), f), time.Now().Add(50*time.Second), 0)))
		testenv.Same(t, len(server.Firing()), firing)
	}
}

func TestManyAlertsWithAnyTextArrive(t *testing.T) {
	server := alertmanagertest.Start(t)
	var findings []finding.Finding
	for n := range 401 {
		text := "\xff\x00{{ . }}\"" + strings.Repeat("é", 2*maxAnnotation)
		findings = append(findings, finding.Finding{
			ID: fmt.Sprint(n), Rule: "tag-drift", Severity: finding.Error, Service: text[:20], Message: text, Fix: strings.Repeat("x", 4*n),
		})
	}
	batch := batchOf(notify.Opened, findings...)
	batch.Unrecorded = true
	_, err := receiverOf(t, Config{}, server.URL).Notify(context.Background(), batch)
	testenv.Must(t, err)
	alerts := server.Firing()
	testenv.Same(t, len(alerts), len(findings))
	for _, a := range alerts {
		if fix := a.Annotations["fix"]; fix != "" {
			testenv.Same(t, fmt.Sprint(len(fix)/4), a.Labels["finding_id"])
		}
		testenv.Same(t, a.EndsAt.Sub(a.StartsAt).Round(time.Minute), unrecordedLifetime)
	}
}

func TestCredentialsGoOverTLSAndIntoNoError(t *testing.T) {
	server := alertmanagertest.Start(t)
	target, err := url.Parse(server.URL)
	testenv.Must(t, err)
	proxy := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, password, _ := r.BasicAuth()
		switch header := r.Header.Get("Authorization"); {
		case header == "Bearer "+secretText, user == "auditor" && password == secretText:
			http.StripPrefix("/prefix", httputil.NewSingleHostReverseProxy(target)).ServeHTTP(w, r)
		case header == "":
			_, _ = io.WriteString(w, "<html>Sign in</html>")
		default:
			http.Error(w, header, http.StatusUnauthorized)
		}
	}))
	defer proxy.Close()
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: proxy.Certificate().Raw})
	for _, c := range []struct {
		config Config
		want   string
	}{
		{Config{Access: credential.Access{Token: secretText}}, "<nil>"},
		{Config{Access: credential.Access{Username: "auditor", Password: secretText}}, "<nil>"},
		{Config{Access: credential.Access{Token: secretText + "-old"}}, "HTTP 401"},
		{Config{}, "HTTP 200 with a web page, such as one for signing in"},
	} {
		c.config.CA = ca
		_, err := receiverOf(t, c.config, proxy.URL+"/prefix/").Notify(context.Background(), &notify.Batch{})
		testenv.Same(t, fmt.Sprint(err), c.want)
	}
	server.Await("auditor-test")
}

// Integrations sends nothing, so no address here is ever dialled.
func TestSettings(t *testing.T) {
	for address, c := range map[string]struct {
		config Config
		want   string
	}{
		"http://a.example:9093":                    {Config{}, "<nil>"},
		"a.example:9093":                           {Config{}, "must be like"},
		"https://a.example?token=" + secretText:    {Config{}, "must be like"},
		"https://me:" + secretText + "@a.example":  {Config{}, "no credentials"},
		"http://b.example":                         {Config{Access: credential.Access{Token: secretText}}, "must be https"},
		"https://both.example":                     {Config{Access: credential.Access{Token: secretText, Username: "me"}}, "either"},
		"https://no-user.example":                  {Config{Access: credential.Access{Password: secretText}}, "needs a password"},
		"https://key-for-a-certificate.example:90": {Config{Access: credential.Access{CA: []byte(secretText)}}, "no PEM certificate"},
	} {
		c.config.URLs = []string{address}
		_, err := Integrations(c.config)
		testenv.Contains(t, fmt.Sprint(err), c.want)
		testenv.Same(t, strings.Contains(fmt.Sprint(err), secretText), false)
	}
}

func TestAlertsAreDatedByAlertmanagersClock(t *testing.T) {
	const year = 365 * 24 * time.Hour
	var sent []alert
	ahead := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Date", time.Now().Add(year).UTC().Format(http.TimeFormat))
		testenv.Must(t, json.NewDecoder(r.Body).Decode(&sent))
	}))
	defer ahead.Close()
	_, err := receiverOf(t, Config{}, ahead.URL).Notify(context.Background(), batchOf(notify.Opened, finding.Finding{ID: "1", Rule: "tag-drift"}))
	testenv.Must(t, err)
	testenv.Same(t, time.Until(sent[0].EndsAt).Round(time.Hour), year+26*time.Hour)
}
