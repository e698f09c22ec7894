package agents

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/scan/transport"
	"consul-auditor/internal/wait"
)

const (
	// An agent shows only its last finished 10 s interval, so each is sampled twice.
	samplePeriod = 5 * time.Second
	// keptIntervals is an hour's worth.
	keptIntervals = 360
	// samplesPerBadInterval may fail on one interval that a server cannot encode.
	samplesPerBadInterval = 5
	metricsTime           = "2006-01-02 15:04:05 -0700 MST"
)

// Sampler collects what agents' own metrics say of registrations. A loop of identical ones shows nowhere else.
type Sampler struct {
	clients []*transport.Client
	mu      sync.Mutex
	agents  []catalog.AgentActivity
}

// NewSampler makes no request.
func (agents Agents) NewSampler() *Sampler {
	s := &Sampler{}
	for _, a := range agents {
		activity := catalog.AgentActivity{Address: a.label()}
		if a.err != nil {
			activity.Unavailable = a.err.Error()
		}
		s.clients = append(s.clients, a.Client)
		s.agents = append(s.agents, activity)
	}
	return s
}

// Run samples until ctx ends.
func (s *Sampler) Run(ctx context.Context) {
	var agents sync.WaitGroup
	for at, client := range s.clients {
		if client == nil {
			continue
		}
		agents.Go(func() {
			for failures := 0; ; {
				rest, err := samplePeriod, s.sample(ctx, at, failures)
				if failures++; err == nil {
					failures = 0
				}
				if transport.StatusOf(err) == http.StatusForbidden {
					rest = refusedRest
				}
				if wait.Sleep(ctx, rest) != nil {
					return
				}
			}
		})
	}
	agents.Wait()
}

// Agents returns what was sampled so far.
func (s *Sampler) Agents() []catalog.AgentActivity {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.agents)
}

// sample takes one sample, after so many that failed in a row.
func (s *Sampler) sample(ctx context.Context, at, failures int) (err error) {
	client, agent := s.clients[at], s.Agents()[at]
	if agent.Node.Name == "" {
		var self agentSelf
		if self, err = transport.Ask(ctx, client, api.QueryOptions{}, transport.Raw[agentSelf](client, "/v1/agent/self")); err == nil {
			agent.Node = self.node()
		}
	}
	var metrics api.MetricsInfo
	var start time.Time
	if err == nil {
		metrics, err = transport.Ask(ctx, client, api.QueryOptions{}, transport.Raw[api.MetricsInfo](client, "/v1/agent/metrics"))
	}
	if err == nil {
		start, err = time.Parse(metricsTime, metrics.Timestamp)
	}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case transport.StatusOf(err) == http.StatusForbidden:
		agent.Unavailable = "the token lacks agent:read"
	case transport.Says(err, transport.NotANumber) && failures < samplesPerBadInterval:
	case err != nil:
		agent.Unavailable = err.Error()
	default:
		agent.Unavailable = ""
		agent.Intervals = withInterval(agent.Intervals, catalog.AgentInterval{Start: start, Registrations: registrations(metrics)})
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.agents[at] = agent
	return err
}

// withInterval counts each interval once. An agent that has just started shows one that is still running.
func withInterval(intervals []catalog.AgentInterval, next catalog.AgentInterval) []catalog.AgentInterval {
	if last := len(intervals) - 1; last >= 0 && intervals[last].Start.Equal(next.Start) {
		intervals = intervals[:last]
	}
	return append(slices.Clone(intervals[max(0, len(intervals)-keptIntervals):]), next)
}

func registrations(metrics api.MetricsInfo) (count int) {
	for _, sample := range metrics.Samples {
		// The name starts with the agent's metrics prefix. Before 1.9 it also held what are now labels.
		if strings.HasSuffix(sample.Name, "api.http") && sample.Labels["method"] == http.MethodPut && sample.Labels["path"] == "v1_agent_service_register" {
			return sample.Count
		}
		if strings.HasSuffix(sample.Name, "http.PUT.v1.agent.service.register") {
			count = sample.Count
		}
	}
	return count
}
