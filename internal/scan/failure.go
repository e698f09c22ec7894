package scan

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

// status gives the HTTP status behind an error, or 0.
func status(err error) int {
	refusal, _ := errors.AsType[api.StatusError](err)
	return refusal.Code
}

// says reports whether Consul refused with one of these words.
func says(err error, words ...string) bool {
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
	return status(err) == http.StatusTooManyRequests || status(err) == http.StatusServiceUnavailable
}

// rateLimited tells Consul's own limits from a load balancer that has no server to ask.
func rateLimited(err error) bool {
	return status(err) == http.StatusTooManyRequests || says(err, "rate limit")
}

// unknownToken reports a refusal that a follower also gives for a token that it has yet to hear of.
func unknownToken(err error) bool {
	return status(err) == http.StatusForbidden && says(err, "acl not found")
}

// unaddressable reports a name that this server cannot take in a path. Such a service is read by node.
func unaddressable(err error) bool {
	return status(err) == http.StatusBadRequest || status(err)/100 == 3
}

func transient(err error) bool {
	if _, badCertificate := errors.AsType[*tls.CertificateVerificationError](err); badCertificate {
		return false
	}
	if status(err) >= http.StatusInternalServerError {
		return !says(err, unknownKind, unlicensed, notANumber, "no path to datacenter")
	}
	return status(err) == 0 || overloaded(err)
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

// describe puts what was being done before an error, if there is one.
func describe(doing string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", doing, err)
}
