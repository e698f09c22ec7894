package web

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/reporttest"
	"consul-auditor/internal/testkit/testenv"
)

func TestStalledReadersAreCutOffOldestFirst(t *testing.T) {
	// This is more than the sockets' buffers hold.
	report := strings.Repeat("a finding\n", 3_000_000)
	body, err := pack(func(w io.Writer) error {
		_, err := io.WriteString(w, report)
		return err
	})
	testenv.Must(t, err)
	const room, readers = 3, 8
	box := &outbox{capacity: room * (len(body.compressed) + senderBytes)}
	var sending atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		sending.Add(1)
		defer sending.Add(-1)
		box.send(w, http.StatusOK, body)
	}))
	defer server.Close()

	var stalled []io.Reader
	for range readers {
		response, err := server.Client().Get(server.URL)
		testenv.Must(t, err)
		defer response.Body.Close()
		stalled = append(stalled, response.Body)
	}
	testenv.Eventually(t, "only those that fit are held", func() bool { return sending.Load() == room })
	for at, reader := range stalled {
		got, err := io.ReadAll(reader)
		kept := at >= readers-room
		testenv.Same(t, err == nil, kept)
		testenv.Same(t, string(got) == report, kept)
	}
	testenv.Eventually(t, "all have ended", func() bool { return sending.Load() == 0 })
	testenv.Same(t, box.held, 0)
}

func TestReadersOfOneReportShareItsRendering(t *testing.T) {
	var latest latestAnswer
	renderings := 0
	render := func() (packed, error) {
		renderings++
		return packed{length: renderings}, nil
	}
	first, second := reporttest.Typical(), reporttest.Typical()
	var got []int
	for _, result := range []*finding.Result{first, first, second, second} {
		body, err := latest.get(result, render)
		testenv.Must(t, err)
		got = append(got, body.length)
	}
	testenv.Same(t, got, []int{1, 1, 2, 2})
}
