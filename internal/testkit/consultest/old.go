package consultest

import (
	"bytes"
	"io"
	"net/http"
	"os/exec"
	"regexp"
	"sync"
)

// Old reports whether Binary is Consul 1.7, which lacks the ACL filter header and most config entry kinds.
var Old = sync.OnceValue(func() bool {
	version, _ := exec.Command(Binary(), "version").Output()
	return bytes.Contains(version, []byte("v1.7."))
})

var newerFields = regexp.MustCompile(`"ExposedPort":0,|"Definition":\{[^{}]*\},`)

// oldWriter takes the fields of a check that Consul 1.7 refuses out of what the client sends.
type oldWriter struct{ next http.RoundTripper }

func (w oldWriter) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Header.Get("Content-Type") == "application/octet-stream" || r.Body == nil {
		return w.next.RoundTrip(r)
	}
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return nil, err
	}
	body = newerFields.ReplaceAll(body, nil)
	r = r.Clone(r.Context())
	r.Body, r.GetBody, r.ContentLength = io.NopCloser(bytes.NewReader(body)), nil, int64(len(body))
	return w.next.RoundTrip(r)
}

// OldBinary is the name of a Consul 1.7 beside the usual one.
const OldBinary = "consul-1.7"

func (a *Agent) binary() string {
	if a.options.Old {
		return OldBinary
	}
	return Binary()
}
