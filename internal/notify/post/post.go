// Package post is the HTTP client that receivers share. It takes only an answer which says so for a delivery,
// follows no redirect, and keeps credentials out of its errors.
package post

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"consul-auditor/internal/notify"
)

const (
	requestTimeout = 10 * time.Second
	// maxAnswer is how much of an answer is looked at.
	maxAnswer = 16 << 10
)

// refusal is an answer which says that the message did not arrive.
type refusal struct {
	status     int
	reason     string
	retryAfter time.Duration
}

func (r *refusal) Error() string {
	text := strings.TrimSpace(fmt.Sprintf("HTTP %d %s", r.status, r.reason))
	if r.retryAfter > 0 {
		text += fmt.Sprintf(" (retry after %s)", r.retryAfter)
	}
	return text
}

// Transport turns refusals into errors. A client library would drop the reason, and a redirect would carry a token away.
type Transport struct {
	// Base is http.DefaultTransport if it is nil.
	Base http.RoundTripper
	// PassAnswer hands an answer with the status 200 to the caller. Otherwise each success arrives as an empty 200.
	PassAnswer bool
}

// NewClient gives a client whose requests have a time limit.
func NewClient(t Transport) *http.Client { return &http.Client{Timeout: requestTimeout, Transport: t} }

// RoundTrip sends one request.
func (t Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := cmp.Or(t.Base, http.DefaultTransport).RoundTrip(request)
	if err != nil {
		return response, err
	}
	if t.PassAnswer && response.StatusCode == http.StatusOK {
		return response, err
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxAnswer)) // The status may be all that there is to go by.
	if t.PassAnswer || response.StatusCode/100 != 2 {
		return nil, refusalOf(response, body)
	}
	if why := whyNotDelivered(body); why != "" {
		return nil, &refusal{status: response.StatusCode, reason: why}
	}
	return &http.Response{StatusCode: http.StatusOK, Header: response.Header, Body: http.NoBody}, nil
}

func refusalOf(response *http.Response, body []byte) *refusal {
	refused := &refusal{status: response.StatusCode, reason: plainReason(string(body))}
	if seconds, err := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 31); err == nil {
		refused.retryAfter = min(time.Duration(seconds)*time.Second, notify.MaxRetryAfter)
	}
	return refused
}

// plainReason keeps a reason like Slack's "no_service". Anything else is a relay's page, which may quote the URL.
func plainReason(text string) string {
	if len(text) > 64 || strings.Trim(text, "abcdefghijklmnopqrstuvwxyz_") != "" {
		return ""
	}
	return text
}

// whyNotDelivered spots a relay that answers with success although it has passed nothing on.
func whyNotDelivered(body []byte) string {
	if bytes.HasPrefix(bytes.TrimLeft(body, " \t\r\n\ufeff"), []byte("<")) {
		return "with a web page, such as one for signing in"
	}
	answer := struct {
		OK    bool
		Error string
	}{OK: true}
	_ = json.Unmarshal(body, &answer) // Slack's own answer is the plain word "ok".
	if !answer.OK {
		return strings.TrimSpace(`with "ok": false ` + plainReason(answer.Error))
	}
	return ""
}

// Explain gives an error that holds no secret, in its text or in what it wraps, and says whether it may pass.
func Explain(err error, secrets []string) error {
	if err == nil {
		return nil
	}
	text := err.Error()
	if failure, ok := errors.AsType[*url.Error](err); ok {
		text = failure.Err.Error()
	}
	for _, secret := range secrets {
		text = strings.ReplaceAll(text, secret, "<hidden>")
	}
	if !mayPass(err) {
		return errors.New(text)
	}
	retry := &notify.RetryError{Err: errors.New(text)}
	if refused, ok := errors.AsType[*refusal](err); ok {
		retry.After = refused.retryAfter
	}
	return retry
}

// mayPass is false after a timeout, which is left to the next delivery: the message may still be on its way.
func mayPass(err error) bool {
	if refused, ok := errors.AsType[*refusal](err); ok {
		return refused.status == http.StatusTooManyRequests || refused.status >= http.StatusInternalServerError
	}
	failure, ok := errors.AsType[net.Error](err)
	return ok && !failure.Timeout()
}
