package nomad

import (
	"context"
	"net/url"
	"slices"
	"strings"

	hcl1 "github.com/hashicorp/hcl"
	"github.com/hashicorp/nomad/api"

	"consul-auditor/internal/finding"
)

// judgeView works out whether any allocation or job can have been hidden. Nomad filters lists without saying so.
func (r *reading) judgeView(ctx context.Context) error {
	unchecked := func(what, why string) {
		r.view.Specs.Unchecked = append(r.view.Specs.Unchecked, finding.Unchecked{What: what, Why: why})
	}
	regions, err := get[[]string](ctx, r.client, "/v1/regions", api.QueryOptions{})
	if err != nil && !isRefusal(err) {
		return err
	}
	if len(regions) != 1 {
		unchecked("other Nomad regions", "one audit reads one region; NOMAD_REGION picks it")
	}
	// The audit can do without this, so only a Nomad that does not answer at all fails it.
	granted, err := grantedRights(ctx, r.client)
	if err != nil && statusOf(err) == 0 {
		return err
	}
	readsAll, listsAll := granted.allowEverywhere("read-job"), granted.allowEverywhere("list-jobs")
	if !readsAll {
		unchecked("jobs in some Nomad namespaces", "the Nomad token is not known to have read-job in every namespace")
	} else if !listsAll {
		unchecked("what each Nomad job wants", "the Nomad token lacks list-jobs in some namespace, "+
			"so a job there with no allocation is not known to be wanted, or to be stopped on purpose")
	}
	if r.nodes.denied {
		unchecked("the Consul datacenter of each allocation", "the Nomad token cannot read nodes, so every allocation is expected in a datacenter that is scanned")
	}
	r.view.SeesAllReplicas = readsAll && len(regions) == 1
	r.view.SeesAllGroups = r.view.SeesAllReplicas && listsAll
	return nil
}

type named struct{ ID, Name string }

type namespaceRule struct {
	Name         string   `hcl:",key"`
	Policy       string   `hcl:"policy"`
	Capabilities []string `hcl:"capabilities"`
}

// namespaceRules reads a policy, which is HCL1 or JSON. Nomad has parsed it before.
func namespaceRules(policy string) ([]namespaceRule, bool) {
	var parsed struct {
		Namespaces []namespaceRule `hcl:"namespace,expand"`
	}
	err := hcl1.Decode(&parsed, policy)
	return parsed.Namespaces, err == nil
}

// rights holds a token's policy levels and capabilities, by the glob of a namespace. With none, nothing is known of them.
type rights map[string][]string

// allowEverywhere goes by each rule, since the closest one for a namespace is the only one that counts.
func (granted rights) allowEverywhere(capability string) bool {
	allows := func(right string) bool { return right == "read" || right == "write" || right == capability }
	for _, inNamespace := range granted {
		if slices.Contains(inNamespace, "deny") || !slices.ContainsFunc(inNamespace, allows) {
			return false
		}
	}
	return len(granted) > 0
}

// grantedRights goes through the token's own policies, which any token may read.
func grantedRights(ctx context.Context, nomad *client) (rights, error) {
	names, isUnlimited, err := ownPolicies(ctx, nomad)
	if err != nil {
		return nil, err
	}
	if isUnlimited {
		return rights{"*": {"read"}}, nil
	}
	granted := rights{"*": nil}
	for _, name := range names {
		policy, err := get[struct{ Rules string }](ctx, nomad, "/v1/acl/policy/"+url.PathEscape(name), api.QueryOptions{})
		if err != nil {
			return nil, err
		}
		rules, ok := namespaceRules(policy.Rules)
		if !ok {
			return nil, nil
		}
		for _, rule := range rules {
			granted[rule.Name] = append(append(granted[rule.Name], rule.Policy), rule.Capabilities...)
		}
	}
	return granted, nil
}

func ownPolicies(ctx context.Context, nomad *client) (names []string, isUnlimited bool, err error) {
	token, err := get[struct {
		AccessorID, Type string
		Policies         []string
		Roles            []named
	}](ctx, nomad, "/v1/acl/token/self", api.QueryOptions{})
	switch {
	case err != nil && strings.Contains(err.Error(), "ACL support disabled"), token.AccessorID == "acls-disabled", token.Type == "management":
		return nil, true, nil
	case statusOf(err) != 0 && nomad.hasWorkloadIdentity:
		// It is no token, but has policies.
		policies, err := get[[]named](ctx, nomad, "/v1/acl/policy/self", api.QueryOptions{})
		for _, policy := range policies {
			names = append(names, policy.Name)
		}
		return names, false, err
	case err != nil:
		return nil, false, err
	}
	names = token.Policies
	for _, link := range token.Roles {
		role, err := get[struct{ Policies []named }](ctx, nomad, "/v1/acl/role/"+url.PathEscape(link.ID), api.QueryOptions{})
		if err != nil {
			return nil, false, err
		}
		for _, policy := range role.Policies {
			names = append(names, policy.Name)
		}
	}
	return names, false, nil
}
