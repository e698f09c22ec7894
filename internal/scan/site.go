package scan

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/scan/transport"
)

// absent is a tag and a node meta key that nothing has. Asking for it gives an index and no payload.
const absent = "consul-auditor-absent"

// site reads one partition of one datacenter.
type site struct {
	client *Client
	// scope has no namespace. partition is as it is sent: empty for the agent's own.
	scope        catalog.Scope
	partition    string
	asked        []string
	undiscovered error
	// remote is true for another datacenter than the agent's own.
	remote bool

	// roundTrip is the time that the last small read took.
	roundTrip atomic.Int64
	// leaderUntil, in Unix nanoseconds, makes every read consistent for a while.
	leaderUntil atomic.Int64
	// renumbers is true for servers that give everything a new ModifyIndex when they load a snapshot, as at a restart.
	// No two of them need agree, so only the leader is read.
	renumbers atomic.Bool
	// translated is true if the agent gives this site's WAN addresses in place of those that were registered.
	translated atomic.Bool

	// checksDue holds nodes whose checks may have been added or removed, and nodesDue those that came or changed.
	checksDue, nodesDue *queue[string]

	// reading is held for writing by a full read, which alone sets the fields below, and for reading by all others.
	reading    sync.RWMutex
	enterprise bool
	// community is false for Enterprise, even where its licence has no namespaces.
	community  bool
	namespaces []string
	version    version
	// oldAgent is the version of the agent in use, if that is older.
	oldAgent version

	// The rest is guarded by View.mu.
	siteState
	everRead bool
	// lastGood is the site's coverage when it was last readable, and lostAt is when it stopped being so.
	lastGood catalog.Site
	lostAt   time.Time

	entriesMu sync.Mutex
}

func (c *Client) newSite(datacenter, partition string, namespaces []string) *site {
	return &site{
		client: c, partition: partition, asked: namespaces,
		checksDue: newQueue[string](), nodesDue: newQueue[string](),
		scope: catalog.Scope{Datacenter: datacenter, Partition: cmp.Or(partition, catalog.Default)},
	}
}

func (z *site) holds(s catalog.Scope) bool {
	return s.Datacenter == z.scope.Datacenter && s.Partition == z.scope.Partition
}

func (z *site) key(namespace, service string) catalog.ServiceKey {
	key := catalog.ServiceKey{Scope: z.scope, Name: service}
	key.Namespace = namespace
	return key
}

// wildcardNamespaces are those to ask of an endpoint that takes "*".
func (z *site) wildcardNamespaces() []string {
	if len(z.asked) == 0 {
		return []string{all}
	}
	return z.asked
}

func (z *site) request(path, namespace string, mode transport.Consistency) transport.Request {
	r := transport.Request{Path: path, Query: url.Values{"dc": {z.scope.Datacenter}}, Mode: mode}
	if z.renumbers.Load() || time.Now().UnixNano() < z.leaderUntil.Load() {
		r.Mode = transport.ConsistentRead
	}
	if z.enterprise && namespace != "" {
		r.Query.Set("ns", namespace)
	}
	if z.enterprise && z.partition != "" {
		r.Query.Set("partition", z.partition)
	}
	return r
}

func (z *site) newDecoder() *decoder {
	return &decoder{site: z.scope, translated: z.translated.Load(), keepsOutput: z.client.config.CheckOutput}
}

// catalogProbe asks for the index of the last write to a node or instance, at no cost to Consul.
func (z *site) catalogProbe(namespace string, mode transport.Consistency) transport.Request {
	r := z.request("catalog/services", namespace, mode)
	r.Query.Set("node-meta", absent+":true")
	return r
}

// checksProbe does the same for checks.
func (z *site) checksProbe(namespace string, mode transport.Consistency) transport.Request {
	return z.request("health/node/"+absent, namespace, mode)
}

// entriesProbe does the same for config entries: those of all kinds share one table.
func (z *site) entriesProbe(namespace string, mode transport.Consistency) transport.Request {
	return z.request("config/proxy-defaults", namespace, mode)
}

// serviceProbe asks for the index of the last write to a service's instances, their checks or their nodes.
func (z *site) serviceProbe(key catalog.ServiceKey, mode transport.Consistency) transport.Request {
	r := z.request("catalog/service/"+transport.Escape(key.Name), key.Namespace, mode)
	r.Query.Set("tag", absent)
	return r
}

// nodeProbe asks for the index of the last write to a node or its instances. Before 1.13 it gives that of the catalog.
func (z *site) nodeProbe(node, namespace string, mode transport.Consistency) transport.Request {
	r := z.nodeRequest(node, namespace, mode)
	r.Query.Set("filter", "Port==1") // Any filter that leaves next to nothing would do. A short one is parsed soonest.
	return r
}

// readIndex sends a probe.
func (z *site) readIndex(ctx context.Context, probe transport.Request) (uint64, error) {
	a, err := z.client.Get(ctx, probe, transport.IgnoreBody)
	return a.Index, err
}

func (z *site) nodeRequest(node, namespace string, mode transport.Consistency) transport.Request {
	return z.request("catalog/node-services/"+transport.Escape(node), namespace, mode)
}

func (z *site) serviceRequest(key catalog.ServiceKey, mode transport.Consistency) transport.Request {
	return z.request("health/service/"+transport.Escape(key.Name), key.Namespace, mode)
}

func folded(key catalog.ServiceKey) catalog.ServiceKey {
	key.Name = strings.ToLower(key.Name)
	return key
}

// describe puts what was being done before an error, if there is one.
func describe(doing string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", doing, err)
}
