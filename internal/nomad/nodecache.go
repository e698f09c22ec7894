package nomad

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/hashicorp/nomad/api"

	"consul-auditor/internal/catalog"
)

const nodeCacheLife = 5 * time.Minute

// nodeCache knows the Consul datacenter and partition of each Nomad node. A region may span several,
// and an allocation in one that is not scanned is not missing.
type nodeCache struct {
	homes map[string]catalog.Scope
	since time.Time
	// denied is true if the token may not read nodes.
	denied bool
}

// refresh reads one node and then lists those like it, which is two requests for each datacenter, not one for each node.
func (c *nodeCache) refresh(ctx context.Context, nomad *client, active []*allocation) error {
	if time.Since(c.since) > nodeCacheLife {
		*c = nodeCache{homes: map[string]catalog.Scope{}, since: time.Now()}
	}
	for _, a := range active {
		if _, ok := c.homes[a.NodeID]; ok || c.denied {
			continue
		}
		node, err := get[struct{ Attributes map[string]string }](ctx, nomad, "/v1/node/"+url.PathEscape(a.NodeID), api.QueryOptions{})
		if err != nil && !isRefusal(err) {
			return err
		}
		home := catalog.Scope{Datacenter: node.Attributes["consul.datacenter"], Partition: node.Attributes["consul.partition"]}
		c.homes[a.NodeID], c.denied = home, statusOf(err) == http.StatusForbidden
		if err != nil {
			continue
		}
		filter := attributeIs("consul.datacenter", home.Datacenter) + " and " + attributeIs("consul.partition", home.Partition)
		alike, err := list[struct{ ID string }](ctx, nomad, "/v1/nodes", api.QueryOptions{Filter: filter})
		if err != nil && !isRefusal(err) {
			return err
		}
		for _, node := range alike {
			c.homes[node.ID] = home
		}
	}
	return nil
}

func attributeIs(name, value string) string {
	if value == "" {
		return fmt.Sprintf("%q not in Attributes", name)
	}
	return fmt.Sprintf("%q in Attributes and Attributes[%[1]q] == %q", name, value)
}
