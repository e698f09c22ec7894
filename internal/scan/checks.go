package scan

import (
	"cmp"
	"context"
	"io"
	"slices"
	"strings"

	"github.com/go-faster/jx"

	"consul-auditor/internal/catalog"
)

// ownedCheck is a check and whose it is. Without an instance ID it is its node's.
type ownedCheck struct {
	namespace, instance string
	catalog.Check
}

// checksByNode is keyed by node name in lower case, as Consul ignores its case.
type checksByNode map[string][]ownedCheck

func (c *decoder) check(d *jx.Decoder) (node string, check ownedCheck, err error) {
	check.namespace = catalog.Default
	err = d.ObjBytes(func(d *jx.Decoder, key []byte) (err error) {
		switch string(key) {
		case "Node":
			node, err = c.text(d)
		case "CheckID":
			check.ID, err = d.Str()
		case "Name":
			check.Name, err = c.text(d)
		case "Status":
			var status string
			status, err = c.text(d)
			check.Status = catalog.Health(status)
		case "ServiceID":
			check.instance, err = d.Str()
		case "Namespace":
			check.namespace, err = c.namespace(d)
		default:
			err = d.Skip()
		}
		return err
	})
	return node, check, err
}

// readChecks reads a list of checks, such as health/state/any, in every namespace of the site.
func (z *site) readChecks(ctx context.Context, c *decoder, path, filter string, mode consistency) (checksByNode, answer, error) {
	all := checksByNode{}
	var total answer
	for _, namespace := range z.wildcardNamespaces() {
		var part checksByNode
		r := z.request(path, namespace, mode)
		r.large = true
		if filter != "" {
			r.query.Set("filter", filter)
		}
		a, err := z.client.get(ctx, r, func(body io.Reader) error {
			part = checksByNode{}
			// This is the largest answer by far, so it is never held whole.
			return array(jx.Decode(body, 64<<10), func(d *jx.Decoder) error {
				node, check, err := c.check(d)
				node = strings.ToLower(node)
				part[node] = append(part[node], check)
				return err
			})
		})
		if err != nil {
			return nil, a, err
		}
		total.bytes, total.index = total.bytes+a.bytes, max(total.index, a.index)
		for node, checks := range part {
			if all[node] != nil {
				checks = append(all[node], checks...)
			}
			all[node] = checks
		}
	}
	for node, checks := range all {
		slices.SortFunc(checks, compareChecks)
		// Each namespace's answer repeats the node's own checks.
		all[node] = slices.Compact(checks)
	}
	return all, total, nil
}

func compareChecks(a, b ownedCheck) int {
	if c := strings.Compare(a.instance, b.instance); c != 0 {
		return c
	}
	return cmp.Or(strings.Compare(a.namespace, b.namespace), strings.Compare(a.ID, b.ID))
}

// checksOf picks from sorted checks those of one instance, or of the node if the ID is empty.
func checksOf(sorted []ownedCheck, namespace, id string) []catalog.Check {
	at, _ := slices.BinarySearchFunc(sorted, id, func(c ownedCheck, id string) int { return strings.Compare(c.instance, id) })
	var checks []catalog.Check
	for ; at < len(sorted) && sorted[at].instance == id; at++ {
		if id == "" || sorted[at].namespace == namespace {
			checks = append(checks, sorted[at].Check)
		}
	}
	return checks
}

// withFailing brings checks up to date, given those of them that are not passing now.
func withFailing(checks, failing []catalog.Check) (updated []catalog.Check, changed bool) {
	if len(failing) == 0 && !slices.ContainsFunc(checks, func(c catalog.Check) bool { return c.Status != catalog.Passing }) {
		return checks, false
	}
	updated = slices.Clone(failing)
	for _, c := range checks {
		// Maintenance ends with its check being removed.
		if !c.IsMaintenance() && !slices.ContainsFunc(failing, func(f catalog.Check) bool { return f.ID == c.ID }) {
			c.Status = catalog.Passing
			updated = append(updated, c)
		}
	}
	slices.SortFunc(updated, func(a, b catalog.Check) int { return strings.Compare(a.ID, b.ID) })
	return updated, !slices.Equal(checks, updated)
}
