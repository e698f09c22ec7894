package scan

import (
	"bytes"
	"cmp"
	"sync"

	"github.com/go-faster/jx"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/scan/transport"
)

// maxShared bounds each table of a decoder, for catalogs in which every instance differs.
const maxShared = 50_000

// decoder turns Consul's JSON into catalog values. Instances of a service mostly repeat each other,
// so equal names, tags and meta are decoded once and shared. It is safe for concurrent use.
type decoder struct {
	site catalog.Scope
	// translated is true if the agent puts WAN addresses in place of those that were registered.
	translated bool
	// keepsOutput is true if the first line of a failing check is wanted.
	keepsOutput bool
	texts       shared[string]
	tags        shared[[]string]
	meta        shared[map[string]string]
	upstreams   shared[upstreamList]
}

type shared[T any] struct {
	mu     sync.Mutex
	values map[string]T
}

func (s *shared[T]) get(raw []byte, build func(raw string) (T, error)) (T, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if value, ok := s.values[string(raw)]; ok {
		return value, nil
	}
	key := string(raw)
	value, err := build(key)
	if s.values == nil {
		s.values = map[string]T{}
	}
	if err == nil && len(s.values) < maxShared {
		s.values[key] = value
	}
	return value, err
}

func (c *decoder) text(d *jx.Decoder) (string, error) {
	raw, err := d.StrBytes()
	if err != nil || len(raw) == 0 {
		return "", err
	}
	return c.texts.get(raw, func(s string) (string, error) { return s, nil })
}

func (c *decoder) tagList(d *jx.Decoder) ([]string, error) {
	raw, err := d.Raw()
	if err != nil {
		return nil, err
	}
	return c.tags.get(raw, func(string) (tags []string, err error) {
		err = transport.DecodeArray(jx.DecodeBytes(raw), func(d *jx.Decoder) error {
			tag, err := c.text(d)
			tags = append(tags, tag)
			return err
		})
		return tags, err
	})
}

func (c *decoder) metaMap(d *jx.Decoder) (map[string]string, error) {
	raw, err := d.Raw()
	if err != nil {
		return nil, err
	}
	return c.meta.get(raw, func(string) (meta map[string]string, err error) {
		err = transport.DecodeObject(jx.DecodeBytes(raw), func(d *jx.Decoder, key []byte) (err error) {
			if meta == nil {
				meta = map[string]string{}
			}
			meta[string(key)], err = c.text(d)
			return err
		})
		return meta, err
	})
}

func (c *decoder) node(d *jx.Decoder) (*catalog.Node, error) {
	n := &catalog.Node{NodeKey: catalog.NodeKey{Datacenter: c.site.Datacenter, Partition: c.site.Partition}}
	var tagged map[string]string
	err := transport.DecodeObject(d, func(d *jx.Decoder, key []byte) (err error) {
		switch string(key) {
		case "TaggedAddresses":
			if !c.translated {
				return d.Skip()
			}
			tagged, err = c.metaMap(d)
		case "Node":
			n.Name, err = c.text(d)
		case "ID":
			n.ID, err = d.Str()
		case "Address":
			n.Address, err = c.text(d)
		case "Meta":
			n.Meta, err = c.metaMap(d)
		case "CreateIndex":
			n.Create, err = d.UInt64()
		case "ModifyIndex":
			n.Modify, err = d.UInt64()
		default:
			err = d.Skip()
		}
		return err
	})
	if tagged["wan"] != "" {
		// An agent tags its node's own address as lan.
		n.Address = cmp.Or(tagged["lan"], n.Address)
		n.Translated = tagged["lan"] == ""
	}
	return n, err
}

// instance leaves Node for the caller.
func (c *decoder) instance(d *jx.Decoder) (*catalog.Instance, error) {
	i := &catalog.Instance{Scope: c.site}
	i.Namespace = catalog.Default
	var rest uint64
	var namedPort int
	err := transport.DecodeObject(d, func(d *jx.Decoder, key []byte) (err error) {
		var sum uint64
		switch string(key) {
		case "ID":
			i.ID, err = d.Str()
		case "Service":
			i.Service, err = c.text(d)
		case "Namespace":
			i.Namespace, err = c.namespace(d)
		case "Kind":
			i.Kind, err = c.text(d)
		case "Address":
			i.Address, err = c.text(d)
		case "Port":
			i.Port, err = d.Int()
		case "Ports":
			sum, err = digestAnd(d, func(d *jx.Decoder) (err error) {
				i.Ports, namedPort, err = namedPorts(d)
				return err
			})
		case "Tags":
			i.Tags, err = c.tagList(d)
		case "Meta":
			i.Meta, err = c.metaMap(d)
		case "Weights":
			i.Weights, err = weights(d)
		case "EnableTagOverride":
			i.TagOverride, err = d.Bool()
		case "Proxy":
			sum, err = c.proxy(d, i)
		case "Connect":
			sum, err = connect(d, i)
		case "TaggedAddresses":
			sum, err = c.taggedAddresses(d, i)
		case "SocketPath", "Locality":
			sum, err = digest(d)
		case "CreateIndex":
			i.Create, err = d.UInt64()
		case "ModifyIndex":
			i.Modify, err = d.UInt64()
		case "Partition", "Datacenter":
			err = d.Skip()
		default:
			// A newer server's field: a write to it must not pass for one that changed nothing.
			sum, err = digest(d)
			sum = hashField(key, sum)
		}
		rest += sum
		return err
	})
	i.Port = cmp.Or(i.Port, namedPort)
	// So few bits tell a write from none, and are useless for guessing a credential in a proxy's config.
	i.Rest = uint16(rest >> 48)
	return i, err
}

// taggedAddresses gives their digest, and notes whether one of them has taken the place of the instance's own.
func (c *decoder) taggedAddresses(d *jx.Decoder, i *catalog.Instance) (sum uint64, err error) {
	err = transport.DecodeObject(d, func(d *jx.Decoder, key []byte) error {
		// Consul adds these by itself, some time after a registration.
		if bytes.HasPrefix(key, []byte("consul-virtual")) {
			i.VirtualAddress = true
			return d.Skip()
		}
		if c.translated && string(key) == "wan" {
			i.Translated = true
		}
		value, err := digest(d)
		sum += hashField(key, value)
		return err
	})
	return sum, err
}

func (c *decoder) namespace(d *jx.Decoder) (string, error) {
	name, err := c.text(d)
	if name == "" {
		name = catalog.Default
	}
	return name, err
}

func weights(d *jx.Decoder) (w catalog.Weights, err error) {
	err = transport.DecodeObject(d, func(d *jx.Decoder, key []byte) (err error) {
		switch string(key) {
		case "Passing":
			w.Passing, err = d.Int32()
		case "Warning":
			w.Warning, err = d.Int32()
		default:
			err = d.Skip()
		}
		return err
	})
	return w, err
}

// namedPorts reads what newer servers may give in place of Port, and picks the default one.
func namedPorts(d *jx.Decoder) (ports map[string]int, chosen int, err error) {
	err = transport.DecodeArray(d, func(d *jx.Decoder) error {
		var name string
		var port int
		var isDefault bool
		err := transport.DecodeObject(d, func(d *jx.Decoder, key []byte) (err error) {
			switch string(key) {
			case "Port":
				port, err = d.Int()
			case "Name":
				name, err = d.Str()
			case "Default":
				isDefault, err = d.Bool()
			default:
				err = d.Skip()
			}
			return err
		})
		if ports == nil {
			ports = map[string]int{}
		}
		ports[name] = port
		if isDefault || chosen == 0 {
			chosen = port
		}
		return err
	})
	return ports, chosen, err
}
