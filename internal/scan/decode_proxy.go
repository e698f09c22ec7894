package scan

import (
	"strings"

	"github.com/go-faster/jx"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/scan/transport"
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
			sum, err = digestAnd(d, func(d *jx.Decoder) error { return c.upstreams(d, &p) })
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

func (c *decoder) upstreams(d *jx.Decoder, p *catalog.Proxy) error {
	return transport.DecodeArray(d, func(d *jx.Decoder) error {
		var u catalog.Upstream
		central := false
		err := transport.DecodeObject(d, func(d *jx.Decoder, key []byte) (err error) {
			switch string(key) {
			case "DestinationName":
				u.Name, err = c.text(d)
			case "Datacenter":
				u.Datacenter, err = c.text(d)
			case "DestinationType":
				u.Type, err = c.text(d)
			case "DestinationPeer":
				u.Peer, err = c.text(d)
			case "DestinationNamespace":
				u.Namespace, err = c.text(d)
			case "DestinationPartition":
				u.Partition, err = c.text(d)
			case "CentrallyConfigured":
				central, err = d.Bool()
			case "LocalBindPort":
				u.LocalPort, err = d.Int()
			case "Config":
				var config catalog.Proxy
				err = c.proxyConfig(d, &config)
				u.Protocol = config.Protocol
			default:
				err = d.Skip()
			}
			return err
		})
		if u.Type == catalog.UpstreamService {
			u.Type = ""
		}
		// The agent adds those of config entries to what was registered.
		if !central {
			p.Upstreams = append(p.Upstreams, u)
		}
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
