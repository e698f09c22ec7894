package scan

import (
	"context"
	"fmt"
	"net/http"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/scan/transport"
)

// version is a server's major and minor version, as 100*major+minor, or 0 if it is not known.
type version int

func oldestVersion(servers []*catalog.Instance) version {
	var oldest version
	for _, server := range servers {
		if v := parseVersion(server.Meta["version"]); oldest == 0 || v.before(oldest) {
			oldest = v
		}
	}
	return oldest
}

func parseVersion(text string) version {
	var major, minor int
	if _, err := fmt.Sscanf(text, "%d.%d", &major, &minor); err != nil {
		return 0
	}
	return version(100*major + minor)
}

func (v version) String() string { return fmt.Sprintf("%d.%d", v/100, v%100) }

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
	if !old && z.client.HasToken() {
		return filteringReported, nil
	}
	self, err := transport.Ask(ctx, z.client.Client, api.QueryOptions{Datacenter: z.scope.Datacenter}, z.client.Typed.ACL().TokenReadSelf)
	switch {
	case transport.StatusOf(err) == http.StatusUnauthorized:
		return filteringReported, nil
	case err != nil && transport.IsTransient(err):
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
