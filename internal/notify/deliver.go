package notify

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/slack-go/slack"
)

const (
	requestTimeout = 10 * time.Second
	maxAttempts    = 3
	// maxRetryAfter keeps a relay's mistake from silencing the auditor.
	maxRetryAfter = time.Hour
)

// refusal is an answer other than 200.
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

// refusals turns such answers into errors. slack-go would drop the reason, and a redirect would carry the token away.
type refusals struct{ next http.RoundTripper }

func (t refusals) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(request)
	if err != nil || response.StatusCode == http.StatusOK {
		return response, err
	}
	defer response.Body.Close()
	refused := &refusal{status: response.StatusCode}
	// Slack's reasons are like "no_service". Anything else is a relay's page, which may quote the URL.
	if body, _ := io.ReadAll(io.LimitReader(response.Body, 64)); strings.Trim(string(body), "abcdefghijklmnopqrstuvwxyz_") == "" {
		refused.reason = string(body)
	}
	if seconds, err := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 31); err == nil {
		refused.retryAfter = min(time.Duration(seconds)*time.Second, maxRetryAfter)
	}
	return nil, refused
}

func retryAfter(err error) time.Duration {
	if refused, ok := errors.AsType[*refusal](err); ok {
		return refused.retryAfter
	}
	return 0
}

// transient reports whether another attempt in this run may succeed. After a timeout it is left to the next run:
// the message may still be on its way.
func transient(err error) bool {
	if refused, ok := errors.AsType[*refusal](err); ok {
		return refused.status == http.StatusTooManyRequests || refused.status >= http.StatusInternalServerError
	}
	if answer, ok := errors.AsType[slack.SlackErrorResponse](err); ok {
		return slices.Contains([]string{"ratelimited", "rate_limited", "service_unavailable", "internal_error"}, answer.Err)
	}
	failure, ok := errors.AsType[net.Error](err)
	return ok && !failure.Timeout()
}

// deliver posts one message, at Slack's pace and within the context's deadline, which it must have.
func (d *destination) deliver(ctx context.Context, m message) (receipt, error) {
	deadline, _ := ctx.Deadline()
	var last error
	posted, err := backoff.Retry(ctx, func() (posted receipt, err error) {
		if err := d.pace.Wait(ctx); err != nil {
			return posted, backoff.Permanent(errors.New("out of time"))
		}
		posted, last = d.post(ctx, m)
		switch {
		case last == nil:
			return posted, nil
		case m.thread != "" && refusesThread(last):
			m.thread = ""
		case !transient(last):
			return posted, backoff.Permanent(last)
		case retryAfter(last) > 0:
			return posted, &backoff.RetryAfterError{Duration: retryAfter(last)}
		}
		return posted, last
	}, backoff.WithMaxTries(maxAttempts), backoff.WithMaxElapsedTime(time.Until(deadline)))
	if err != nil && last != nil {
		err = last
	}
	return posted, err
}

// redact gives an error that holds no secret, in its text or in what it wraps.
func (n *Notifier) redact(d *destination, err error) error {
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err
	}
	text := err.Error()
	for _, secret := range n.secrets {
		text = strings.ReplaceAll(text, secret, "<hidden>")
	}
	return errors.New(d.name + ": " + text)
}
