package kubernetes

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/workload"
)

const appsGroup = "/apis/apps/v1"

// groupKinds are the kinds that keep a number of pods running, with their names in the API.
var groupKinds = map[string]string{
	workload.KindDeployment: "deployments", workload.KindStatefulSet: "statefulsets", workload.KindDaemonSet: "daemonsets",
}

// controller is what matters of a Deployment, a StatefulSet or a DaemonSet.
type controller struct {
	kind, namespace, name string
	selector, labels      []string
	// injection is that of its pods, if they are injected. asksForInjection is true if its template says that they are.
	injection        *workload.Injection
	asksForInjection bool
	wanted           int
	rollingOut       bool
	// refusal is why it cannot make a pod, such as a quota that is used up.
	refusal string
	changed time.Time
}

// controllerJSON has the fields of all three kinds.
type controllerJSON struct {
	Metadata struct {
		CreationTimestamp time.Time `json:"creationTimestamp"`
		DeletionTimestamp time.Time `json:"deletionTimestamp"`
	} `json:"metadata"`
	Spec struct {
		Replicas int `json:"replicas"`
		Selector struct {
			MatchLabels map[string]string `json:"matchLabels"`
		} `json:"selector"`
		Template struct {
			Metadata struct {
				Labels      map[string]string `json:"labels"`
				Annotations map[string]string `json:"annotations"`
			} `json:"metadata"`
		} `json:"template"`
	} `json:"spec"`
	Status struct {
		Replicas               int `json:"replicas"`
		UpdatedReplicas        int `json:"updatedReplicas"`
		DesiredNumberScheduled int `json:"desiredNumberScheduled"`
		UpdatedNumberScheduled int `json:"updatedNumberScheduled"`
		Conditions             []struct {
			Type               string    `json:"type"`
			Status             string    `json:"status"`
			Message            string    `json:"message"`
			LastTransitionTime time.Time `json:"lastTransitionTime"`
		} `json:"conditions"`
	} `json:"status"`
}

func newControllers(name, plural string) *collection[*controller] {
	return newCollection(kind[*controller]{
		name: name, group: appsGroup, plural: plural, namespaced: true, encoding: plainJSON{},
		decode: func(o object) *controller { return decodeController(name, o) },
	})
}

// decodeController gives nil for an object that is not of that shape.
func decodeController(kind string, o object) *controller {
	var raw controllerJSON
	if json.Unmarshal(o.body, &raw) != nil {
		return nil
	}
	template, status := raw.Spec.Template.Metadata, raw.Status
	annotation := func(name string) string { return template.Annotations[consulPrefix+name] }
	gateway := apiGatewayOf(func(key string) string { return template.Labels[key] })
	c := &controller{
		kind: kind, namespace: o.namespace, name: o.name, selector: labelPairs(raw.Spec.Selector.MatchLabels),
		labels:    labelPairs(template.Labels),
		injection: cmp.Or(gateway, namedInjection(annotation)), asksForInjection: annotation("connect-inject") == "true" || gateway != nil,
		wanted: raw.Spec.Replicas, rollingOut: status.UpdatedReplicas < status.Replicas, changed: raw.Metadata.CreationTimestamp,
	}
	if kind == workload.KindDaemonSet {
		c.wanted = status.DesiredNumberScheduled
		c.rollingOut = status.UpdatedNumberScheduled < c.wanted
	}
	if !raw.Metadata.DeletionTimestamp.IsZero() {
		c.wanted = 0
	}
	for _, condition := range status.Conditions {
		switch {
		case condition.Type == "ReplicaFailure" && condition.Status == "True":
			c.refusal = condition.Message
		case condition.Type == "Progressing" && condition.Status == "False":
			c.rollingOut = false
		}
		c.changed = latest(c.changed, condition.LastTransitionTime)
	}
	return c
}

func labelPairs(labels map[string]string) []string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		pairs = append(pairs, key+"="+labels[key])
	}
	return pairs
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// addGroups gives a view a group for each controller whose pods connect-inject registers.
func addGroups(view *workload.View, controllers []*controller) {
	type label struct{ namespace, pair string }
	injected := map[label][]*workload.Replica{}
	for _, replica := range view.Replicas {
		if replica.Pod.Injection == nil {
			continue
		}
		for _, pair := range replica.Pod.Labels {
			key := label{replica.Pod.Namespace, pair}
			injected[key] = append(injected[key], replica)
		}
	}
	servicesIn := view.Cluster.ServicesByNamespace()
	for _, c := range controllers {
		if c == nil || len(c.selector) == 0 {
			continue
		}
		rarest := slices.MinFunc(c.selector, func(a, b string) int {
			return len(injected[label{c.namespace, a}]) - len(injected[label{c.namespace, b}])
		})
		pods := slices.DeleteFunc(slices.Clone(injected[label{c.namespace, rarest}]), func(replica *workload.Replica) bool {
			return !workload.Selects(c.selector, replica.Pod.Labels)
		})
		names := c.injection.Select(c.labels, servicesIn[c.namespace]).Names
		isInjected := c.asksForInjection || len(pods) > 0
		if isInjected && len(names) > 0 {
			g := c.group(names, pods)
			view.Groups = append(view.Groups, g)
			view.Cluster.Objects[g.Services[0].Source.File] = finding.Object{Kind: c.kind, Namespace: c.namespace}
		}
	}
}

func (c *controller) group(services []string, pods []*workload.Replica) *workload.Group {
	slices.SortFunc(pods, func(a, b *workload.Replica) int { return strings.Compare(a.ID, b.ID) })
	source := finding.Source{File: spec.ResourceSource(c.kind, c.namespace, c.name)}
	g := &workload.Group{
		Name: c.name, Title: fmt.Sprintf("%s %q", c.kind, c.namespace+"/"+c.name),
		Inspect: fmt.Sprintf("kubectl describe -n %s %s %s", c.namespace, strings.ToLower(c.kind), c.name),
		Wanted:  c.wanted, RollingOut: c.rollingOut, Unplaced: c.refusal, Changed: c.changed, Replicas: pods,
	}
	for _, name := range services {
		g.Services = append(g.Services, &spec.Service{Origin: spec.Wanted, Source: source, Name: spec.Literal(name)})
	}
	g.Unattended = g.Services
	for _, replica := range pods {
		g.Changed = latest(g.Changed, replica.Created)
		switch {
		case !replica.IsLive():
		case replica.Pod.Ready:
			g.Unattended = nil
		default:
			g.Unplaced = cmp.Or(g.Unplaced, replica.Pod.Unscheduled)
		}
	}
	return g
}
