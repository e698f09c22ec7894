package readonly_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"consul-auditor/internal/readonly"
)

func TestOnlyGETIsSent(t *testing.T) {
	var arrived []string
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { arrived = append(arrived, r.Method) }))
	for _, method := range []string{"PUT", "POST", "DELETE", "PATCH", "HEAD", "get", "GET"} {
		request, _ := http.NewRequest(method, server.URL, nil)
		response, err := readonly.Transport(http.DefaultTransport).RoundTrip(request)
		if err == nil {
			response.Body.Close()
		}
		if errors.Is(err, readonly.ErrRefused) == (method == "GET") {
			t.Errorf("%s gives %v", method, err)
		}
	}
	if server.Close(); !slices.Equal(arrived, []string{"GET"}) {
		t.Errorf("the server got %q", arrived)
	}
}
