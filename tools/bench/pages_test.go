package bench

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// pollPause is that of a page's script.
const pollPause = 750 * time.Millisecond

// openTab asks for a page as its script does, on a connection of its own, and counts the updates that it gets.
func openTab(b *testing.B, url string, updates *atomic.Int64) {
	client := &http.Client{Transport: &http.Transport{DisableCompression: true}}
	tag := `"none"`
	var polling sync.Mutex
	every(b, pollPause, func() {
		if !polling.TryLock() {
			return
		}
		defer polling.Unlock()
		request, _ := http.NewRequest(http.MethodGet, url, nil)
		request.Header.Set("If-None-Match", tag)
		request.Header.Set("Accept-Encoding", "gzip")
		response, err := client.Do(request)
		if err != nil {
			b.Error(err)
			return
		}
		defer response.Body.Close()
		_, _ = io.Copy(io.Discard, response.Body)
		switch response.StatusCode {
		case http.StatusOK:
			tag = response.Header.Get("ETag")
			updates.Add(1)
		case http.StatusNotModified:
		default:
			b.Error(url, response.Status)
		}
	})
}

// BenchmarkOpenTabs gives what 100 tabs add to a server under steady churn, in which every service has drifted.
// 40 show the live report, 10 a search of their own, 45 a service of their own, and 5 the list of services.
func BenchmarkOpenTabs(b *testing.B) {
	eachShape(b, []shape{usual, large}, func(b *testing.B, c *cluster) {
		c.spec = c.driftedSpec(b)
		pid, url := c.serve(b)
		c.churn(b, 5)
		measure := func() (memory, share float64) {
			time.Sleep(20 * time.Second)
			share = coreShare(func() {
				for range 160 {
					time.Sleep(250 * time.Millisecond)
					memory = max(memory, megabytes(pid, "VmRSS"))
				}
			}, pid)[0]
			return memory, share
		}
		memoryBefore, shareBefore := measure()
		var updates atomic.Int64
		for tab := range 100 {
			path := "/"
			switch {
			case tab >= 95:
				path = "/services/"
			case tab >= 50:
				path = "/services/" + c.ServiceName(tab-50)
			case tab >= 40:
				path = fmt.Sprint("/?q=", tab)
			}
			openTab(b, url+path, &updates)
			time.Sleep(rand.N(2 * pollPause / 100))
		}
		memory, share := measure()
		b.ReportMetric(shareBefore, "before-%core")
		b.ReportMetric(share-shareBefore, "added-%core")
		b.ReportMetric(memoryBefore, "before-MB")
		b.ReportMetric(memory-memoryBefore, "added-MB")
		b.ReportMetric(float64(updates.Load())/60, "updates/s")
	})
}
