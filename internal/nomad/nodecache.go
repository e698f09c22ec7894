package nomad

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"path"
	"slices"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"consul-auditor/internal/catalog"
)

// nodeCache knows the Consul node of each Nomad node. A region may span several Consul datacenters,
// and may share them with another Nomad cluster.
type nodeCache struct {
	byID map[string]cachedNode
	// denied is true if the token may not read nodes.
	denied bool
	// consulOf gives the Consul datacenters behind each of Nomad's.
	consulOf map[string][]string
}

// cachedNode holds for as long as its node is not modified. Its key is empty if the node has no Consul agent.
type cachedNode struct {
	consul catalog.NodeKey
	// datacenter is Nomad's.
	datacenter  string
	modifyIndex uint64
}

type listedNode struct {
	ID          string
	ModifyIndex uint64
}

// refresh reads each node that is new or modified, since Nomad's list leaves out their attributes.
func (c *nodeCache) refresh(ctx context.Context, nomad *client) error {
	listed, err := list[listedNode](ctx, nomad, "/v1/nodes", api.QueryOptions{})
	if err != nil && !isRefusal(err) {
		return err
	}
	denied := statusOf(err) == http.StatusForbidden
	nodes := make([]cachedNode, len(listed))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxConnections)
	for at, node := range listed {
		nodes[at] = c.byID[node.ID]
		if nodes[at].modifyIndex < node.ModifyIndex {
			group.Go(func() (err error) {
				nodes[at], err = fetchNode(ctx, nomad, node.ID)
				return err
			})
		}
	}
	if err := group.Wait(); err != nil {
		return err
	}
	*c = nodeCache{byID: make(map[string]cachedNode, len(listed)), denied: denied, consulOf: map[string][]string{}}
	for at, node := range listed {
		cached := nodes[at]
		c.byID[node.ID] = cached
		if consul := cached.consul.Datacenter; consul != "" && !slices.Contains(c.consulOf[cached.datacenter], consul) {
			c.consulOf[cached.datacenter] = append(c.consulOf[cached.datacenter], consul)
		}
	}
	return nil
}

// fetchNode lets any server answer. An answer that is behind has a lower index, and so is asked for again.
func fetchNode(ctx context.Context, nomad *client, id string) (cachedNode, error) {
	node, err := get[struct {
		Attributes  map[string]string
		Datacenter  string
		ModifyIndex uint64
	}](ctx, nomad, "/v1/node/"+url.PathEscape(id), api.QueryOptions{AllowStale: true})
	if err != nil && !isRefusal(err) {
		return cachedNode{}, err
	}
	consul := catalog.NodeKey{
		Datacenter: node.Attributes["consul.datacenter"], Partition: node.Attributes["consul.partition"],
		Name: node.Attributes["unique.consul.name"],
	}
	return cachedNode{consul, node.Datacenter, node.ModifyIndex}, nil
}

// consulNodes gives the Consul nodes of the region's clients, or nil if the token cannot tell.
func (c *nodeCache) consulNodes() map[catalog.NodeKey]bool {
	if c.denied {
		return nil
	}
	keys := make(map[catalog.NodeKey]bool, len(c.byID))
	for _, node := range c.byID {
		if key := node.consul; key.Name != "" {
			key.Partition = cmp.Or(key.Partition, catalog.Default)
			keys[key] = true
		}
	}
	return keys
}

// consulDatacenters gives those in which a job may register, from the globs of its Nomad datacenters.
func (c *nodeCache) consulDatacenters(globs []string) (datacenters []string) {
	for name, consul := range c.consulOf {
		matches := func(glob string) bool {
			matches, _ := path.Match(glob, name) // Nomad has taken the glob.
			return matches
		}
		if slices.ContainsFunc(globs, matches) {
			datacenters = append(datacenters, consul...)
		}
	}
	return datacenters
}
