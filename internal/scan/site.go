package scan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-faster/jx"
	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/catalog"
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

	// reading is held for writing by a full read, which alone sets the fields below, and for reading by all others.
	reading    sync.RWMutex
	enterprise bool
	namespaces []string
	version    version
	// floor is an index up to which the last full read holds every write.
	floor uint64

	// The rest is guarded by View.mu.
	siteFacts
	everRead bool
	services map[catalog.ServiceKey]*serviceState
	// lastGood is the site's coverage when it was last readable, and lostAt is when it stopped being so.
	lastGood catalog.Site
	lostAt   time.Time

	entriesMu sync.Mutex
}

func (c *Client) newSite(datacenter, partition string, namespaces []string) *site {
	return &site{
		client: c, partition: partition, asked: namespaces,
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

func (z *site) request(path, namespace string, mode consistency) request {
	r := request{path: path, query: url.Values{"dc": {z.scope.Datacenter}}, mode: mode}
	if z.enterprise && namespace != "" {
		r.query.Set("ns", namespace)
	}
	if z.enterprise && z.partition != "" {
		r.query.Set("partition", z.partition)
	}
	return r
}

// catalogIndex gives the index of the last write to a node or instance, at no cost to Consul.
func (z *site) catalogIndex(ctx context.Context, namespace string, mode consistency) (uint64, error) {
	r := z.request("catalog/services", namespace, mode)
	r.query.Set("node-meta", absent+":true")
	a, err := z.client.get(ctx, r, ignoreBody)
	return a.index, err
}

// checksIndex does the same for checks.
func (z *site) checksIndex(ctx context.Context, mode consistency) (uint64, error) {
	a, err := z.client.get(ctx, z.request("health/node/"+absent, z.wildcardNamespaces()[0], mode), ignoreBody)
	return a.index, err
}

// probe asks for a service's index alone.
func (z *site) probe(key catalog.ServiceKey) request {
	r := z.request("catalog/service/"+escape(key.Name), key.Namespace, defaultRead)
	r.query.Set("tag", absent)
	return r
}

// unaddressable reports a name that this server cannot take in a path. Such a service is read by node.
func unaddressable(err error) bool {
	return status(err) == http.StatusBadRequest || status(err)/100 == 3
}

func (z *site) readNodes(ctx context.Context, c *decoder, r request) (nodes []*catalog.Node, a answer, err error) {
	a, err = z.client.get(ctx, r, buffered(func(d *jx.Decoder) error {
		nodes = nil
		return array(d, func(d *jx.Decoder) error {
			node, err := c.node(d)
			nodes = append(nodes, node)
			return err
		})
	}))
	// Nothing can be followed by indexes that do not fit what they come with.
	if err == nil && slices.ContainsFunc(nodes, func(n *catalog.Node) bool { return n.Modify > a.index }) {
		err = errors.New("the answer's index is older than its content")
	}
	return nodes, a, err
}

func (z *site) readServiceNames(ctx context.Context, r request) (names []string, a answer, err error) {
	a, err = z.client.get(ctx, r, buffered(func(d *jx.Decoder) error {
		names = nil
		return object(d, func(d *jx.Decoder, name []byte) error {
			names = append(names, string(name))
			return d.Skip()
		})
	}))
	return names, a, err
}

// readNode gives a node's instances, without their checks.
func (z *site) readNode(ctx context.Context, c *decoder, node, namespace string, mode consistency) (instances []*catalog.Instance, a answer, err error) {
	a, err = z.client.get(ctx, z.request("catalog/node-services/"+escape(node), namespace, mode), buffered(func(d *jx.Decoder) error {
		instances = nil
		return object(d, func(d *jx.Decoder, key []byte) error {
			if string(key) != "Services" {
				return d.Skip()
			}
			return array(d, func(d *jx.Decoder) error {
				i, err := c.instance(d)
				i.Node = node
				instances = append(instances, i)
				return err
			})
		})
	}))
	return instances, a, err
}

// serviceRead is everything that Consul holds under a service name, in any letter case.
type serviceRead struct {
	instances []*catalog.Instance
	nodes     []*catalog.Node
	answer
}

func (z *site) readService(ctx context.Context, c *decoder, r request) (read serviceRead, err error) {
	read.answer, err = z.client.get(ctx, r, buffered(func(d *jx.Decoder) error {
		read.instances, read.nodes = nil, nil
		var checks []ownedCheck
		return array(d, func(d *jx.Decoder) error {
			var node *catalog.Node
			var i *catalog.Instance
			checks = checks[:0]
			err := object(d, func(d *jx.Decoder, key []byte) (err error) {
				switch string(key) {
				case "Node":
					node, err = c.node(d)
				case "Service":
					i, err = c.instance(d)
				case "Checks":
					err = array(d, func(d *jx.Decoder) error {
						_, check, err := c.check(d)
						checks = append(checks, check)
						return err
					})
				default:
					err = d.Skip()
				}
				return err
			})
			if err != nil || node == nil || i == nil {
				return cmp.Or(err, errors.New("an instance has no node or service"))
			}
			slices.SortFunc(checks, compareChecks)
			i.Node, i.Checks, node.Checks = node.Name, checksOf(checks, i.Namespace, i.ID), checksOf(checks, "", "")
			read.instances, read.nodes = append(read.instances, i), append(read.nodes, node)
			return nil
		})
	}))
	return read, err
}

func (z *site) serviceRequest(key catalog.ServiceKey, mode consistency) request {
	return z.request("health/service/"+escape(key.Name), key.Namespace, mode)
}

// version is a server's major and minor version, as 100*major+minor, or 0 if it is not known.
type version int

func oldestVersion(servers []*catalog.Instance) version {
	var oldest version
	for _, server := range servers {
		var major, minor int
		if _, err := fmt.Sscanf(server.Meta["version"], "%d.%d", &major, &minor); err == nil {
			if v := version(100*major + minor); oldest == 0 || v < oldest {
				oldest = v
			}
		}
	}
	return oldest
}

func (v version) before(o version) bool { return v != 0 && v < o }

// aclFiltering says whether Consul would own up to hiding something.
type aclFiltering int

const (
	filteringUnknown aclFiltering = iota
	filteringReported
	filteringSilent
)

const (
	filterHeaderSince = version(111)
	anonymousAccessor = "00000000-0000-0000-0000-000000000002"
)

// askACLFiltering costs a request that Consul logs as an error where ACLs are off, so it is asked only when it matters.
func (z *site) askACLFiltering(ctx context.Context) (aclFiltering, error) {
	old := z.version.before(filterHeaderSince)
	if !old && z.client.token.get() != "" {
		return filteringReported, nil
	}
	self, err := ask(ctx, z.client, api.QueryOptions{Datacenter: z.scope.Datacenter}, z.client.typed.ACL().TokenReadSelf)
	switch {
	case status(err) == http.StatusUnauthorized:
		return filteringReported, nil
	case err != nil && transient(err):
		return filteringUnknown, fmt.Errorf("ask whether ACLs are on: %w", err)
	case err == nil && !old && self.AccessorID != anonymousAccessor:
		return filteringReported, nil // The agent has a default token.
	}
	return filteringSilent, nil
}

func (z *site) whyUnverifiable() string {
	if z.version.before(filterHeaderSince) {
		return "ACLs are on, and servers before 1.11 do not say when they hide something"
	}
	return "ACLs are on, and without a token Consul does not say when it hides something"
}

func folded(key catalog.ServiceKey) catalog.ServiceKey {
	key.Name = strings.ToLower(key.Name)
	return key
}
