// Package readonly holds the transport that keeps the auditor from ever writing to Consul, Nomad or Kubernetes.
package readonly

import (
	"errors"
	"net/http"
)

// ErrRefused is the answer to any request that is not a GET.
var ErrRefused = errors.New("the auditor sends only GET requests")

// Transport refuses every method but GET, before anything is sent.
func Transport(next http.RoundTripper) http.RoundTripper { return transport{next} }

type transport struct{ next http.RoundTripper }

func (t transport) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method != http.MethodGet {
		if r.Body != nil {
			_ = r.Body.Close()
		}
		return nil, ErrRefused
	}
	return t.next.RoundTrip(r)
}
