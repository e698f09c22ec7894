package scan

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/go-faster/jx"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/scan/transport"
)

func (z *site) readNodes(ctx context.Context, c *decoder, r transport.Request) (nodes []*catalog.Node, a transport.Answer, err error) {
	a, err = z.client.Get(ctx, r, transport.Buffered(func(d *jx.Decoder) error {
		nodes = nil
		return transport.DecodeArray(d, func(d *jx.Decoder) error {
			node, err := c.node(d)
			nodes = append(nodes, node)
			return err
		})
	}))
	// Nothing can be followed by indexes that do not fit what they come with.
	if err == nil && !z.renumbers.Load() && slices.ContainsFunc(nodes, func(n *catalog.Node) bool { return n.Modify > a.Index }) {
		err = errors.New("the answer's index is older than its content")
	}
	return nodes, a, err
}

// readServiceNames gives each name with a digest of its tags, which is never 0. Consul lists the tags in random order.
func (z *site) readServiceNames(ctx context.Context, r transport.Request) (names map[string]uint64, a transport.Answer, err error) {
	a, err = z.client.Get(ctx, r, transport.Buffered(func(d *jx.Decoder) error {
		names = map[string]uint64{}
		return transport.DecodeObject(d, func(d *jx.Decoder, key []byte) error {
			name := string(key)
			var sum uint64
			err := transport.DecodeArray(d, func(d *jx.Decoder) error {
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
	transport.Answer
}

// nodeQuery asks for a node's instances in every namespace of the site.
type nodeQuery struct {
	name    string
	mode    transport.Consistency
	atLeast uint64
	prepaid bool
}

// readNode gives the index of the first answer, which is the oldest and so holds for all.
func (z *site) readNode(ctx context.Context, c *decoder, q nodeQuery) (whole nodeRead, err error) {
	for at, namespace := range z.wildcardNamespaces() {
		r := z.nodeRequest(q.name, namespace, q.mode)
		r.AtLeast = q.atLeast
		r.Prepaid = q.prepaid && at == 0
		part, err := z.readNodePart(ctx, c, q.name, r)
		if err != nil {
			return nodeRead{}, err
		}
		if at == 0 {
			whole = part
			continue
		}
		whole.instances = append(whole.instances, part.instances...)
		whole.Filtered = whole.Filtered || part.Filtered
		whole.Bytes += part.Bytes
	}
	return whole, nil
}

func (z *site) readNodePart(ctx context.Context, c *decoder, node string, r transport.Request) (read nodeRead, err error) {
	read.Answer, err = z.client.Get(ctx, r, transport.Buffered(func(d *jx.Decoder) error {
		read = nodeRead{}
		return transport.DecodeObject(d, func(d *jx.Decoder, key []byte) error {
			switch string(key) {
			case "Node":
				read.exists = d.Next() != jx.Null
			case "Services":
				return transport.DecodeArray(d, func(d *jx.Decoder) error {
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
	transport.Answer
}

func (z *site) readService(ctx context.Context, c *decoder, r transport.Request) (read serviceRead, err error) {
	read.Answer, err = z.client.Get(ctx, r, transport.Buffered(func(d *jx.Decoder) error {
		read = serviceRead{}
		return transport.DecodeArray(d, func(d *jx.Decoder) error {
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
	err = transport.DecodeObject(d, func(d *jx.Decoder, key []byte) (err error) {
		switch string(key) {
		case "Node":
			node, err = c.node(d)
		case "Service":
			i, err = c.instance(d)
		case "Checks":
			err = transport.DecodeArray(d, func(d *jx.Decoder) error {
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
