package scan

import (
	"cmp"
	"context"
	"io"
	"slices"
	"strings"

	"github.com/go-faster/jx"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/scan/transport"
)

// ownedCheck is a check and whose it is. Without an instance ID it is its node's.
type ownedCheck struct {
	namespace, instance string
	// service is known only for a check that is not passing.
	service string
	catalog.Check
}

// checksByNode is keyed by node name in lower case, as Consul ignores its case.
type checksByNode map[string][]ownedCheck

func (c *decoder) check(d *jx.Decoder) (node string, check ownedCheck, err error) {
	check.namespace = catalog.Default
	var modify uint64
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
		case "Output":
			if check.Status == catalog.Passing {
				return d.Skip()
			}
			var output []byte
			output, err = d.StrBytes()
			check.Reason = reasonIn(output)
			if c.keepsOutput {
				check.Output = firstLine(output)
			}
		case "ServiceID":
			check.instance, err = suffixOrText(d, check.ID)
		case "ServiceName":
			if check.Status == catalog.Passing {
				return d.Skip()
			}
			check.service, err = c.text(d)
		case "Namespace":
			check.namespace, err = c.namespace(d)
		case "Type":
			var kind []byte
			kind, err = d.StrBytes()
			check.OfAgent = isRunByAgent(kind)
		case "Definition":
			check.Defined, err = hasTarget(d)
		case "CreateIndex":
			check.Create, err = d.UInt64()
		case "ModifyIndex":
			modify, err = d.UInt64()
		default:
			err = d.Skip()
		}
		return err
	})
	check.NeverPassed = check.Status == catalog.Critical && check.Create == modify && modify != 0
	return node, check, err
}

// isRunByAgent tells Consul's own types of check from those that writers such as consul-k8s make up.
func isRunByAgent(kind []byte) bool {
	switch string(kind) {
	case "http", "tcp", "udp", "grpc", "h2ping", "ttl", "script", "docker", "alias", "os_service":
		return true
	}
	return false
}

// hasTarget reads a check's definition, and reports whether it names something to probe.
func hasTarget(d *jx.Decoder) (found bool, err error) {
	err = transport.DecodeObject(d, func(d *jx.Decoder, key []byte) error {
		switch string(key) {
		case "HTTP", "TCP", "UDP", "GRPC", "H2PING":
			target, err := d.StrBytes()
			found = found || len(target) > 0
			return err
		}
		return d.Skip()
	})
	return found, err
}

// suffixOrText spares an allocation where the text is the end of another, as an instance's ID is of its check's.
func suffixOrText(d *jx.Decoder, other string) (string, error) {
	raw, err := d.StrBytes()
	if start := len(other) - len(raw); start >= 0 && other[start:] == string(raw) {
		return other[start:], err
	}
	return string(raw), err
}

// checkList gives each node a list with no room to spare. Consul lists a node's checks one after another.
func (c *decoder) checkList(d *jx.Decoder) (checksByNode, error) {
	byNode := checksByNode{}
	var node string
	var run []ownedCheck
	file := func() {
		if len(run) > 0 {
			key := strings.ToLower(node)
			byNode[key] = append(byNode[key], run...)
			run = run[:0]
		}
	}
	err := transport.DecodeArray(d, func(d *jx.Decoder) error {
		next, check, err := c.check(d)
		if next != node {
			file()
			node = next
		}
		run = append(run, check)
		return err
	})
	file()
	return byNode, err
}

// checksQuery asks for a list of checks, such as health/state/any, in every namespace of the site.
type checksQuery struct {
	path string
	// nodesOnly leaves out the checks of instances.
	nodesOnly bool
	mode      transport.Consistency
	atLeast   uint64
}

// checksRead is the answer. Its index is that of the last write to any check.
type checksRead struct {
	byNode checksByNode
	index  uint64
	bytes  int
}

// requests always has one that covers the default namespace, which holds the nodes' own checks.
func (q checksQuery) requests(z *site) []transport.Request {
	build := func(namespace string, nodesOnly bool) transport.Request {
		r := z.request(q.path, namespace, q.mode)
		r.Large = true
		if len(z.checksNamespaces()) == 1 {
			r.AtLeast = q.atLeast
		}
		if nodesOnly {
			r.Query.Set("filter", `ServiceID == ""`)
		}
		return r
	}
	var requests []transport.Request
	for _, namespace := range z.wildcardNamespaces() {
		requests = append(requests, build(namespace, q.nodesOnly))
	}
	if !z.readsDefaultNamespace() {
		requests = append(requests, build(catalog.Default, true))
	}
	return requests
}

// checksNamespaces are those whose checks are read. Each may have an index of its own, and that of the site is the highest.
func (z *site) checksNamespaces() []string {
	if z.readsDefaultNamespace() {
		return z.wildcardNamespaces()
	}
	return append(slices.Clone(z.asked), catalog.Default)
}

// newestChecks gives the index of the last write to a check, and the namespace that has it.
func (z *site) newestChecks(ctx context.Context, mode transport.Consistency) (newest uint64, where string, err error) {
	for _, namespace := range z.checksNamespaces() {
		index, err := z.readIndex(ctx, z.checksProbe(namespace, mode))
		if err != nil {
			return 0, "", err
		}
		if index >= newest {
			newest, where = index, namespace
		}
	}
	return newest, where, nil
}

// pollChecksIndex is pollIndex for the checks of every namespace.
func (z *site) pollChecksIndex(ctx context.Context, known uint64) (uint64, error) {
	if namespaces := z.checksNamespaces(); len(namespaces) == 1 {
		return z.pollIndex(ctx, z.checksProbe(namespaces[0], transport.StaleRead), known)
	}
	// Only the leader can tell a server that lags from an index that fell.
	for _, mode := range []transport.Consistency{transport.StaleRead, transport.ConsistentRead} {
		if index, _, err := z.newestChecks(ctx, mode); err != nil || index >= known {
			return index, err
		}
	}
	return 0, errIndexFell
}

func (z *site) readsDefaultNamespace() bool {
	return len(z.asked) == 0 || slices.Contains(z.asked, catalog.Default)
}

func (z *site) readChecks(ctx context.Context, c *decoder, q checksQuery) (checksRead, error) {
	read := checksRead{byNode: checksByNode{}}
	for _, r := range q.requests(z) {
		var part checksByNode
		a, err := z.client.Get(ctx, r, func(body io.Reader) (err error) {
			// This is the largest answer by far, so it is never held whole.
			part, err = c.checkList(jx.Decode(body, 64<<10))
			return err
		})
		if err != nil {
			return checksRead{}, err
		}
		read.bytes += a.Bytes
		read.index = max(read.index, a.Index)
		read.byNode.add(part)
	}
	if mayLag := len(z.checksNamespaces()) > 1 && q.mode == transport.StaleRead; mayLag && read.index < q.atLeast {
		q.mode = transport.ConsistentRead
		return z.readChecks(ctx, c, q)
	}
	return read, nil
}

// add takes in a later answer, which wins where both hold a check. It leaves each node's checks sorted.
func (m checksByNode) add(later checksByNode) {
	for node, checks := range later {
		checks = append(checks, m[node]...)
		slices.SortStableFunc(checks, compareChecks)
		m[node] = slices.CompactFunc(checks, func(a, b ownedCheck) bool { return compareChecks(a, b) == 0 })
	}
}

func (m checksByNode) count() (checks int) {
	for _, list := range m {
		checks += len(list)
	}
	return checks
}

// of picks the checks of an instance, or of the node if the ID is empty.
func (m checksByNode) of(node, namespace, id string) []catalog.Check {
	if len(m) == 0 {
		return nil
	}
	return checksOf(m[strings.ToLower(node)], namespace, id)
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
// A check that has left the failing ones is assumed to pass, although it may have been removed.
func withFailing(checks, failing []catalog.Check) (updated []catalog.Check, assumed bool) {
	if len(failing) == 0 && !slices.ContainsFunc(checks, func(c catalog.Check) bool { return c.Status != catalog.Passing }) {
		return checks, false
	}
	updated = slices.Clone(failing)
	for _, c := range checks {
		// Maintenance ends with its check being removed.
		if c.IsMaintenance() || slices.ContainsFunc(failing, func(f catalog.Check) bool { return f.ID == c.ID }) {
			continue
		}
		assumed = assumed || c.Status != catalog.Passing
		c.Status = catalog.Passing
		c.NeverPassed = false
		c.Reason, c.Output = "", ""
		updated = append(updated, c)
	}
	slices.SortFunc(updated, func(a, b catalog.Check) int { return strings.Compare(a.ID, b.ID) })
	return updated, assumed
}
