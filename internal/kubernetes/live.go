// Package kubernetes reads a live cluster: the resources of consul-k8s as specs, and what it wants and runs.
package kubernetes

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
	"consul-auditor/internal/spec"
	resources "consul-auditor/internal/spec/kubernetes"
	"consul-auditor/internal/workload"
)

const (
	coreGroup   = "/api/v1"
	consulGroup = "/apis/consul.hashicorp.com/v1alpha1"
	// nodeMemory is how long a node that has left the cluster is still known as one of its own.
	nodeMemory = time.Hour
)

// Options say which cluster to read, and how its resources map to Consul.
type Options struct {
	// Kubeconfig is empty for KUBECONFIG, the home folder's, or else the pod's service account.
	Kubeconfig string
	Namespaces spec.KubernetesNamespaces
}

// Live is a cluster. Follow may run beside Load, but no two calls of Load beside each other.
type Live struct {
	options   Options
	following atomic.Pointer[context.Context]
	changed   atomic.Bool

	client      *client
	pods        *collection[*workload.Replica]
	services    *collection[*workload.ClusterService]
	nodes       *collection[node]
	namespaces  *collection[string]
	controllers []*collection[*controller]
	// resources holds, by kind, those whose definition the cluster has.
	resources map[string]*collection[resource]

	knownNodes map[string]knownNode
	view       *workload.View
}

type resource struct {
	source string
	finding.Object
	*spec.LiveResource
}

type knownNode struct {
	addresses []string
	// leftAt is zero while the node is there.
	leftAt time.Time
}

// NewLive reads nothing yet, not even the kubeconfig: a fault in that must not keep Consul from being audited.
func NewLive(options Options) *Live {
	var controllers []*collection[*controller]
	for _, name := range slices.Sorted(maps.Keys(groupKinds)) {
		controllers = append(controllers, newControllers(name, groupKinds[name]))
	}
	return &Live{
		options: options, controllers: controllers,
		pods: builtIn(kind[*workload.Replica]{name: workload.KindPod, plural: "pods", namespaced: true, decode: decodePod}),
		services: builtIn(kind[*workload.ClusterService]{
			name: workload.KindService, plural: "services", namespaced: true, decode: decodeService,
		}),
		nodes:      builtIn(kind[node]{name: workload.KindNode, plural: "nodes", decode: decodeNode}),
		namespaces: builtIn(kind[string]{name: "Namespace", plural: "namespaces", decode: func(o object) string { return o.name }}),
		resources:  map[string]*collection[resource]{},
		knownNodes: map[string]knownNode{},
	}
}

func builtIn[T any](k kind[T]) *collection[T] {
	k.group = coreGroup
	k.encoding = protobuf{}
	return newCollection(k)
}

// Follow has Load watch what it lists, until ctx ends.
func (l *Live) Follow(ctx context.Context) {
	l.following.Store(&ctx)
	<-ctx.Done()
	l.following.CompareAndSwap(&ctx, nil)
}

// Load gives what the cluster holds now, and the same view again if nothing has changed. It lists whatever no watch has kept current.
func (l *Live) Load(ctx context.Context) (*workload.View, error) {
	if l.client == nil {
		client, err := connect(l.options.Kubeconfig)
		if err != nil {
			return nil, fmt.Errorf("read Kubernetes: %w", err)
		}
		l.client = client
	}
	if err := l.read(ctx); err != nil {
		if apierrors.IsUnauthorized(err) {
			l.client = nil // The kubeconfig may have newer credentials.
		}
		return nil, fmt.Errorf("read Kubernetes: %w", explain(err))
	}
	if l.changed.Swap(false) {
		l.view = l.build()
	}
	return l.view, nil
}

func (l *Live) read(ctx context.Context) error {
	r := reading{client: l.client, changed: &l.changed}
	if following := l.following.Load(); following != nil {
		r.following = *following
	}
	// This request is made each time, and so also shows that the API server behind silent watches still answers.
	if err := l.discover(ctx); err != nil {
		return err
	}
	if err := l.pods.read(ctx, r, func() ([]string, error) { return l.namespacesToTry(ctx) }); err != nil {
		return err
	}
	if l.pods.isLimited() && len(l.pods.readable()) == 0 {
		// An API server that has just started refuses everything for a moment, so this is not remembered.
		l.pods.keepOnly(nil, r.changed)
		return plainError("permission denied; the role must allow list and watch on pods")
	}
	withPods := func() ([]string, error) { return append(l.pods.readable(), l.client.namespace), nil }
	if err := l.services.read(ctx, r, withPods); err != nil {
		return err
	}
	for _, c := range l.controllers {
		if err := c.read(ctx, r, withPods); err != nil {
			return err
		}
	}
	for _, c := range l.resources {
		if err := c.read(ctx, r, withPods); err != nil {
			return err
		}
	}
	return l.nodes.read(ctx, r, nil)
}

// namespacesToTry gives all namespaces if they may be listed, and at least that of the context.
func (l *Live) namespacesToTry(ctx context.Context) ([]string, error) {
	if err := l.namespaces.read(ctx, reading{client: l.client, changed: &l.changed}, nil); err != nil {
		return nil, err
	}
	return slices.AppendSeq([]string{l.client.namespace}, maps.Values(l.namespaces.items(map[string][]string{}))), nil
}

// discover learns which resources of consul-k8s the cluster has a definition for. It may have none.
func (l *Live) discover(ctx context.Context) error {
	var group struct {
		Resources []struct {
			Plural     string `json:"name"`
			Kind       string `json:"kind"`
			Namespaced bool   `json:"namespaced"`
		} `json:"resources"`
	}
	var body bytes.Buffer
	switch err := readInto(ctx, l.client.get(consulGroup, plainJSON{}.mediaType()), &body); {
	case apierrors.IsNotFound(err):
	case err != nil:
		return err
	case json.Unmarshal(body.Bytes(), &group) != nil:
		return errNotKubernetes
	}
	defined := map[string]bool{}
	for _, r := range group.Resources {
		if !resources.Reads(r.Kind) || strings.Contains(r.Plural, "/") {
			continue
		}
		defined[r.Kind] = true
		if l.resources[r.Kind] == nil {
			l.resources[r.Kind] = newCollection(kind[resource]{
				name: r.Kind, group: consulGroup, plural: r.Plural, namespaced: r.Namespaced,
				encoding: plainJSON{}, decode: l.decoderOf(r.Kind),
			})
		}
	}
	for name, c := range l.resources {
		if !defined[name] {
			c.keepOnly(nil, &l.changed)
			delete(l.resources, name)
		}
	}
	return nil
}

func (l *Live) decoderOf(kind string) func(object) resource {
	return func(o object) resource {
		source := spec.ResourceSource(kind, o.namespace, o.name)
		return resource{source, finding.Object{Kind: kind, Namespace: o.namespace}, resources.ReadLive(source, o.body, l.options.Namespaces)}
	}
}

func (l *Live) build() *workload.View {
	cluster := &workload.Cluster{
		Resources: map[string]*spec.LiveResource{}, Objects: map[string]finding.Object{}, Limited: map[string][]string{},
	}
	view := &workload.View{Scheduler: workload.Kubernetes, Specs: &spec.Set{}, Cluster: cluster, Replicas: l.pods.items(cluster.Limited)}
	cluster.Services = l.services.items(cluster.Limited)
	cluster.Nodes = l.rememberNodes(l.nodes.items(cluster.Limited), view.Replicas)
	var controllers []*controller
	for _, c := range l.controllers {
		items := c.items(cluster.Limited)
		for _, key := range slices.Sorted(maps.Keys(items)) {
			controllers = append(controllers, items[key])
		}
	}
	addGroups(view, controllers)
	for _, c := range l.resources {
		for _, r := range c.items(cluster.Limited) {
			cluster.Resources[r.source] = r.LiveResource
			cluster.Objects[r.source] = r.Object
		}
	}
	for _, source := range slices.Sorted(maps.Keys(cluster.Resources)) {
		if r := cluster.Resources[source]; !r.Deleting {
			view.Specs.Merge(r.Declares)
		}
	}
	noteUncompared(view.Specs)
	return view
}

// noteUncompared names in one line the resources that hold keys which are newer than the auditor.
func noteUncompared(set *spec.Set) {
	var sources []string
	for _, u := range set.Uncompared {
		sources = append(sources, u.Source.File)
	}
	if len(sources) > 0 {
		what := "part of " + phrase.CountAndName(sources, "resource")
		set.Unchecked = append(set.Unchecked, finding.Unchecked{What: what, Why: set.Uncompared[0].Why()})
	}
}

// rememberNodes gives the addresses of the nodes that are listed, that a pod names, or that have left lately.
func (l *Live) rememberNodes(listed map[string]node, pods map[string]*workload.Replica) map[string][]string {
	nodes := map[string][]string{}
	for _, replica := range pods {
		if pod := replica.Pod; pod.NodeAddress != "" && nodes[pod.Node] == nil {
			nodes[pod.Node] = []string{pod.NodeAddress}
		}
	}
	for _, n := range listed {
		nodes[n.name] = append(nodes[n.name], n.addresses...)
	}
	for name, addresses := range nodes {
		l.knownNodes[name] = knownNode{addresses: addresses}
	}
	for name, known := range l.knownNodes {
		_, isThere := nodes[name]
		switch {
		case isThere:
			continue
		case known.leftAt.IsZero():
			l.knownNodes[name] = knownNode{known.addresses, time.Now()}
		case time.Since(known.leftAt) > nodeMemory:
			delete(l.knownNodes, name)
			continue
		}
		nodes[name] = known.addresses
	}
	return nodes
}
