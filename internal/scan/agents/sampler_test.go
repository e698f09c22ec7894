package agents_test

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/scan/agents"
	"consul-auditor/internal/scan/transport"
	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/testenv"
)

func TestSamplerCountsEachIntervalOnceAndSitsOutABadOne(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	agent := consultest.Start(t, consultest.Options{})
	proxy := consultest.NewProxy(t, agent.Addr)
	var asked atomic.Int64
	proxy.Set(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.HasSuffix(r.URL.Path, "/metrics") && asked.Add(1) == 1 {
			http.Error(w, "json: unsupported value: NaN", http.StatusInternalServerError)
			return
		}
		next.ServeHTTP(w, r)
	})
	client, err := transport.New(transport.Config{Address: proxy.Addr})
	testenv.Must(t, err)
	sampler := agents.List(client, nil).NewSampler()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	go sampler.Run(ctx)

	intervals := func(n int) func() bool {
		return func() bool {
			sampled := sampler.Agents()[0]
			testenv.Same(t, sampled.Unavailable, "")
			return len(sampled.Intervals) >= n
		}
	}
	testenv.Eventually(t, "an interval is sampled", intervals(1))
	for range 3 {
		if err := agent.API.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "web"}); err != nil {
			t.Fatal(err)
		}
	}
	testenv.Eventually(t, "three more are", intervals(4))
	total := 0
	for _, interval := range sampler.Agents()[0].Intervals {
		total += interval.Registrations
	}
	testenv.Same(t, total, 3)
}
