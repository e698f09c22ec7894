package scan

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/go-faster/jx"
	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/scan/transport"
	"consul-auditor/internal/tree"
)

// proxy fills i.Proxy, unless it is as empty as a plain service's, and returns its digest.
func (c *decoder) proxy(d *jx.Decoder, i *catalog.Instance) (uint64, error) {
	var p catalog.Proxy
	var total uint64
	err := transport.DecodeObject(d, func(d *jx.Decoder, key []byte) (err error) {
		var sum uint64
		switch string(key) {
		case "DestinationServiceName":
			p.DestinationService, err = c.text(d)
			sum = hashText([]byte(p.DestinationService))
		case "DestinationServiceID":
			p.DestinationID, err = d.Str()
			sum = hashText([]byte(p.DestinationID))
		case "LocalServiceAddress":
			sum, err = c.digestText(d, &p.LocalAddress)
		case "Mode":
			sum, err = c.digestText(d, &p.Mode)
		case "LocalServicePort":
			sum, err = digestAnd(d, func(d *jx.Decoder) (err error) {
				p.LocalPort, err = d.Int()
				return err
			})
		case "Upstreams":
			var list upstreamList
			list, err = c.upstreamList(d)
			p.Upstreams, p.CentralUpstreams, sum = list.registered, list.central, list.digest
		case "Expose":
			sum, err = digestAnd(d, func(d *jx.Decoder) error { return exposedPaths(d, &p) })
		case "Config":
			sum, err = digestAnd(d, func(d *jx.Decoder) error { return c.proxyConfig(d, &p) })
		default:
			sum, err = digest(d)
		}
		total += hashField(key, sum)
		return err
	})
	if total != 0 {
		i.Proxy = new(p)
	}
	return total, err
}

// connect fills i.Native, and returns the digest of what holds it.
func connect(d *jx.Decoder, i *catalog.Instance) (uint64, error) {
	return digestAnd(d, func(d *jx.Decoder) error {
		return transport.DecodeObject(d, func(d *jx.Decoder, key []byte) (err error) {
			if string(key) != "Native" {
				return d.Skip()
			}
			i.Native, err = d.Bool()
			return err
		})
	})
}

func (c *decoder) digestText(d *jx.Decoder, into *string) (uint64, error) {
	return digestAnd(d, func(d *jx.Decoder) (err error) {
		*into, err = c.text(d)
		return err
	})
}

// upstreamList is what the proxies of one service mostly have in common.
type upstreamList struct {
	registered []catalog.Upstream
	// central counts those that the agent has added from config entries.
	central int
	digest  uint64
}

func (c *decoder) upstreamList(d *jx.Decoder) (upstreamList, error) {
	raw, err := d.Raw()
	if err != nil {
		return upstreamList{}, err
	}
	return c.upstreams.get(raw, func(string) (list upstreamList, err error) {
		doc, err := tree.ParseJSON(raw)
		if err != nil {
			return list, err
		}
		for _, item := range doc.Children() {
			if item.Get("CentrallyConfigured").True() {
				list.central++
			} else {
				list.registered = append(list.registered, upstreamOf(item))
			}
		}
		list.digest, err = digest(jx.DecodeBytes(raw))
		return list, err
	})
}

func upstreamOf(item *tree.Node) catalog.Upstream {
	text := func(key string) string { return item.Get(key).String() }
	u := catalog.Upstream{
		Name: text("DestinationName"), Datacenter: text("Datacenter"), Peer: text("DestinationPeer"),
		Namespace: text("DestinationNamespace"), Partition: text("DestinationPartition"), Settings: configentry.UpstreamSettings(item),
	}
	u.LocalPort, _ = strconv.Atoi(text("LocalBindPort"))
	if protocol := item.Get("Config", "protocol"); protocol.Is(tree.Text) {
		u.Protocol = strings.ToLower(protocol.Text)
	}
	if kind := text("DestinationType"); kind != catalog.UpstreamService {
		u.Type = kind
	}
	return u
}

// exposedPaths leaves out those that Consul derives from checks.
func exposedPaths(d *jx.Decoder, p *catalog.Proxy) error {
	return transport.DecodeObject(d, func(d *jx.Decoder, key []byte) error {
		if string(key) != "Paths" {
			return d.Skip()
		}
		raw, err := d.Raw()
		if err != nil {
			return err
		}
		var paths []api.ExposePath
		err = json.Unmarshal(raw, &paths)
		for _, path := range paths {
			if !path.ParsedFromCheck {
				p.Exposed = append(p.Exposed, catalog.ExposedPath(path.Path, strconv.Itoa(path.ListenerPort), strconv.Itoa(path.LocalPathPort), path.Protocol))
			}
		}
		slices.Sort(p.Exposed)
		return err
	})
}

// proxyConfig reads a map in which Consul takes any value under any key.
func (c *decoder) proxyConfig(d *jx.Decoder, p *catalog.Proxy) error {
	return transport.DecodeObject(d, func(d *jx.Decoder, key []byte) error {
		switch {
		case string(key) == "protocol" && d.Next() == jx.String:
			protocol, err := c.text(d)
			p.Protocol = strings.ToLower(protocol)
			return err
		case string(key) == "bind_port" && d.Next() == jx.Number:
			port, err := d.Float64()
			p.BindPort = int(port)
			return err
		case string(key) == "envoy_stats_tags" && d.Next() == jx.Array:
			return nomadStatsTags(d, p)
		}
		return d.Skip()
	})
}

func nomadStatsTags(d *jx.Decoder, p *catalog.Proxy) error {
	return d.Arr(func(d *jx.Decoder) error {
		if d.Next() != jx.String {
			return d.Skip()
		}
		tag, err := d.Str()
		if job, ok := strings.CutPrefix(tag, "nomad.job="); ok {
			p.NomadJob = job
		} else if namespace, ok := strings.CutPrefix(tag, "nomad.namespace="); ok {
			p.NomadNamespace = namespace
		}
		return err
	})
}
