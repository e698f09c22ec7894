package setup

import (
	"time"

	"consul-auditor/internal/engine"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/kubernetes"
	"consul-auditor/internal/nomad"
	"consul-auditor/internal/scan"
	"consul-auditor/internal/scan/agents"
	"consul-auditor/internal/traefik/traefikapi"
)

// How often each source is read.
const (
	NomadPeriod = time.Minute
	// KubernetesPeriod is short, as watches have done the reading in between.
	KubernetesPeriod = 5 * time.Second
	memberPeriod     = 15 * time.Second
	linkPeriod       = 20 * time.Second
	traefikPeriod    = 10 * time.Second
	// Agents are read in each agentPeriod, or less often if each would otherwise have less than timePerAgent.
	agentPeriod  = 5 * time.Second
	timePerAgent = 500 * time.Millisecond
)

// sources is the table of what an audit reads beside the catalog and the spec files.
func (o Options) sources(client *scan.Client, view *scan.View) ([]engine.Source, error) {
	sources := ConsulSources(client, view, o.Config.Consul.Agents)
	if o.Config.Nomad {
		live, err := nomad.NewLive()
		if err != nil {
			return nil, err
		}
		sources = append(sources, engine.Scheduler(evidence.Nomad, NomadPeriod, live.Load, nil))
	}
	if k := o.Config.Kubernetes; k.Live {
		live := kubernetes.NewLive(kubernetes.Options{Namespaces: k.KubernetesNamespaces})
		sources = append(sources, engine.Scheduler(evidence.Kubernetes, KubernetesPeriod, live.Load, live.Follow))
	}
	if len(o.Config.Traefik.URLs) > 0 {
		routers, err := o.traefikClient()
		if err != nil {
			return nil, err
		}
		sources = append(sources, engine.Polled(evidence.Traefik, traefikPeriod, routers.Read))
	}
	return sources, nil
}

// ConsulSources are the rows for Consul itself, with some agents beside the one in use.
func ConsulSources(client *scan.Client, view *scan.View, otherAgents []string) []engine.Source {
	listed := agents.List(client.Client, otherAgents)
	metrics, states, outputs := listed.NewSampler(), listed.NewStateReader(), view.NewOutputSampler()
	return []engine.Source{
		engine.Polled(evidence.Members, memberPeriod, agents.NewMemberReader(client.Client).Read),
		engine.Polled(evidence.AgentStates, max(agentPeriod, time.Duration(states.Len())*timePerAgent), states.Read),
		engine.Polled(evidence.Links, linkPeriod, view.NewLinkReader().Read).AfterCatalog(),
		engine.Sampled(evidence.Agents, metrics.Run, metrics.Agents),
		engine.Sampled(evidence.Outputs, outputs.Run, outputs.CheckWrites),
	}
}

func (o Options) traefikClient() (*traefikapi.Client, error) {
	t := o.Config.Traefik
	c := traefikapi.Config{URLs: t.URLs, Datacenter: t.Datacenter}
	var err error
	c.Access, err = o.access("Traefik", t.Access)
	if err != nil {
		return nil, err
	}
	return traefikapi.New(c)
}
