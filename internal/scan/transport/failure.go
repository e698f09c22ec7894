package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/hashicorp/consul/api"
)

// Words in refusals of Consul's that another try would not change.
const (
	UnknownKind = "invalid config entry kind"
	Unlicensed  = "licens"
	// NotANumber is said of an interval of metrics in which a server reset a gauge, as it does when it starts. The next one works.
	NotANumber = "unsupported value: nan"
)

// StatusOf gives the HTTP status behind an error, or 0.
func StatusOf(err error) int {
	refusal, _ := errors.AsType[api.StatusError](err)
	return refusal.Code
}

// Says reports whether Consul refused with one of these words.
func Says(err error, words ...string) bool {
	refusal, _ := errors.AsType[api.StatusError](err)
	for _, word := range words {
		if strings.Contains(strings.ToLower(refusal.Body), word) {
			return true
		}
	}
	return false
}

// overloaded reports a refusal that asks for fewer requests.
func overloaded(err error) bool {
	return StatusOf(err) == http.StatusTooManyRequests || StatusOf(err) == http.StatusServiceUnavailable
}

// IsRateLimited tells Consul's own limits from a load balancer that has no server to ask.
func IsRateLimited(err error) bool {
	return StatusOf(err) == http.StatusTooManyRequests || Says(err, "rate limit")
}

// IsUnknownToken reports a refusal that a follower also gives for a token that it has yet to hear of.
func IsUnknownToken(err error) bool {
	return StatusOf(err) == http.StatusForbidden && Says(err, "acl not found")
}

// IsUnaddressable reports a name that this server cannot take in a path. Such a service is read by node.
func IsUnaddressable(err error) bool {
	return StatusOf(err) == http.StatusBadRequest || StatusOf(err)/100 == 3
}

// IsTransient reports a failure that another try may get past.
func IsTransient(err error) bool {
	if _, badCertificate := errors.AsType[*tls.CertificateVerificationError](err); badCertificate {
		return false
	}
	if StatusOf(err) >= http.StatusInternalServerError {
		return !Says(err, UnknownKind, Unlicensed, NotANumber, "no path to datacenter")
	}
	return StatusOf(err) == 0 || overloaded(err)
}

// failure is an error in words for the report, which keeps its cause for status and says.
type failure struct {
	text  string
	cause error
}

func (f *failure) Error() string { return f.text }
func (f *failure) Unwrap() error { return f.cause }

func explain(err error, token string) error {
	text := err.Error()
	if refusal, ok := errors.AsType[api.StatusError](err); ok {
		text = fmt.Sprintf("Consul answered %d: %s", refusal.Code, strings.Join(strings.Fields(refusal.Body), " "))
	} else if errors.Is(err, context.DeadlineExceeded) {
		text = "no answer in time"
	} else if wrapped, ok := errors.AsType[*url.Error](err); ok {
		text = wrapped.Err.Error()
	}
	if token != "" {
		text = strings.ReplaceAll(text, token, "<token>")
	}
	return &failure{text, err}
}
