package scan

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/go-faster/jx"

	"consul-auditor/internal/catalog"
)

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
	if err == nil && !z.renumbers.Load() && slices.ContainsFunc(nodes, func(n *catalog.Node) bool { return n.Modify > a.index }) {
		err = errors.New("the answer's index is older than its content")
	}
	return nodes, a, err
}

// readServiceNames gives each name with a digest of its tags, which is never 0. Consul lists the tags in random order.
func (z *site) readServiceNames(ctx context.Context, r request) (names map[string]uint64, a answer, err error) {
	a, err = z.client.get(ctx, r, buffered(func(d *jx.Decoder) error {
		names = map[string]uint64{}
		return object(d, func(d *jx.Decoder, key []byte) error {
			name := string(key)
			var sum uint64
			err := array(d, func(d *jx.Decoder) error {
				tag, err := d.StrBytes()
				sum += hashText(tag)
				return err
			})
			names[name] = sum | 1
			return err
		})
	}))
	return names, a, err
}

// nodeRead is a node's instances, without their checks.
type nodeRead struct {
	instances []*catalog.Instance
	exists    bool
	answer
}

// nodeQuery asks for a node's instances in every namespace of the site.
type nodeQuery struct {
	name    string
	mode    consistency
	atLeast uint64
	prepaid bool
}

// readNode gives the index of the first answer, which is the oldest and so holds for all.
func (z *site) readNode(ctx context.Context, c *decoder, q nodeQuery) (whole nodeRead, err error) {
	for at, namespace := range z.wildcardNamespaces() {
		r := z.nodeRequest(q.name, namespace, q.mode)
		r.atLeast = q.atLeast
		r.prepaid = q.prepaid && at == 0
		part, err := z.readNodePart(ctx, c, q.name, r)
		if err != nil {
			return nodeRead{}, err
		}
		if at == 0 {
			whole = part
			continue
		}
		whole.instances = append(whole.instances, part.instances...)
		whole.filtered = whole.filtered || part.filtered
		whole.bytes += part.bytes
	}
	return whole, nil
}

func (z *site) readNodePart(ctx context.Context, c *decoder, node string, r request) (read nodeRead, err error) {
	read.answer, err = z.client.get(ctx, r, buffered(func(d *jx.Decoder) error {
		read = nodeRead{}
		return object(d, func(d *jx.Decoder, key []byte) error {
			switch string(key) {
			case "Node":
				read.exists = d.Next() != jx.Null
			case "Services":
				return array(d, func(d *jx.Decoder) error {
					i, err := c.instance(d)
					i.Node = node
					read.instances = append(read.instances, i)
					return err
				})
			}
			return d.Skip()
		})
	}))
	return read, err
}

// serviceRead is everything that Consul holds under a service name, in any letter case.
type serviceRead struct {
	instances []*catalog.Instance
	nodes     []*catalog.Node
	answer
}

func (z *site) readService(ctx context.Context, c *decoder, r request) (read serviceRead, err error) {
	read.answer, err = z.client.get(ctx, r, buffered(func(d *jx.Decoder) error {
		read = serviceRead{}
		return array(d, func(d *jx.Decoder) error {
			node, i, err := c.serviceEntry(d)
			read.instances = append(read.instances, i)
			read.nodes = append(read.nodes, node)
			return err
		})
	}))
	if err != nil {
		return serviceRead{}, err
	}
	return read, nil
}

// serviceEntry decodes an instance and its node, each with its own checks.
func (c *decoder) serviceEntry(d *jx.Decoder) (node *catalog.Node, i *catalog.Instance, err error) {
	checks := make([]ownedCheck, 0, 4)
	err = object(d, func(d *jx.Decoder, key []byte) (err error) {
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
		return nil, nil, cmp.Or(err, errors.New("an instance has no node or service"))
	}
	slices.SortFunc(checks, compareChecks)
	i.Node = node.Name
	i.Checks = checksOf(checks, i.Namespace, i.ID)
	node.Checks = checksOf(checks, "", "")
	return node, i, nil
}
