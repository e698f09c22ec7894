package store

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"strconv"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/secret"
)

// digests holds a keyed digest of each value that was masked in an object. With it goes the text that stands for
// the value or, in a config entry, its path. Runs with other specs mask other values: the digests let them tell
// whether a masked value has changed, and keep it masked.
type digests map[int]string

// objectMasker masks one object.
type objectMasker struct {
	key   []byte
	owner string
	// masker is nil to mask only what the file has masked, so that the outcome can be compared with the file.
	masker *secret.Masker
	// earlier are the digests in the file, and made those of this masker's outcome.
	earlier, made digests
	// done holds the values met so far, as a service's instances repeat them.
	done map[[2]string]string
}

func newObjectMasker(key []byte, owner string, masker *secret.Masker) *objectMasker {
	return &objectMasker{key: key, owner: owner, masker: masker, made: digests{}, done: map[[2]string]string{}}
}

// digest is negative, so that it can stand in for a port.
func (m *objectMasker) digest(path, raw string) int {
	mac := hmac.New(sha256.New, m.key)
	mac.Write([]byte(path + "\x00" + raw))
	return -1 - int(binary.BigEndian.Uint32(mac.Sum(nil))>>1)
}

func (m *objectMasker) text(path, raw string) string {
	if masked, ok := m.done[[2]string{path, raw}]; ok {
		return masked
	}
	masked := raw
	if len(m.earlier) > 0 {
		masked = cmp.Or(m.earlier[m.digest(path, raw)], raw)
	}
	if m.masker != nil {
		masked = m.masker.Field(m.owner, path, masked)
	}
	if masked != raw {
		m.made[m.digest(path, raw)] = masked
	}
	m.done[[2]string{path, raw}] = masked
	return masked
}

func (m *objectMasker) port(port int) int {
	if raw := strconv.Itoa(port); m.text("port", raw) != raw {
		return m.digest("port", raw)
	}
	return port
}

// showPorts puts the masked text in the place of each digest that stood in for a port.
func (m *objectMasker) showPorts(changes []catalog.Change) {
	for _, c := range changes {
		for at := range c.Fields {
			for _, value := range []*catalog.Value{&c.Fields[at].Before, &c.Fields[at].After} {
				if digest, err := strconv.Atoi(value.Text); err == nil && c.Fields[at].Field == "port" && m.earlier[digest] != "" {
					*value = catalog.Text(m.earlier[digest])
				}
			}
		}
	}
}

func (m *objectMasker) meta(meta map[string]string) map[string]string {
	masked := make(map[string]string, len(meta))
	for key, value := range meta {
		masked[key] = m.text("meta."+key, value)
	}
	return masked
}

func (m *objectMasker) node(n *catalog.Node) *catalog.Node {
	if n == nil {
		return nil
	}
	masked := *n
	masked.Address = m.text("address", n.Address)
	masked.Meta = m.meta(n.Meta)
	return &masked
}

func (m *objectMasker) instances(instances []*catalog.Instance) []*catalog.Instance {
	if m.masker == nil && len(m.earlier) == 0 {
		return instances
	}
	masked := make([]*catalog.Instance, len(instances))
	for at, raw := range instances {
		i := *raw
		i.Address = m.text("address", i.Address)
		i.Port = m.port(i.Port)
		i.Meta = m.meta(i.Meta)
		i.Tags = slices.Clone(i.Tags)
		for t, tag := range i.Tags {
			i.Tags[t] = m.text("tags", tag)
		}
		if i.Proxy != nil {
			i.Proxy = m.proxy(*i.Proxy)
		}
		masked[at] = &i
	}
	return masked
}

func (m *objectMasker) proxy(p catalog.Proxy) *catalog.Proxy {
	p.DestinationService = m.text(catalog.FieldDestinationService, p.DestinationService)
	p.DestinationID = m.text(catalog.FieldDestinationID, p.DestinationID)
	p.LocalAddress = m.text(catalog.FieldLocalAddress, p.LocalAddress)
	p.Upstreams = slices.Clone(p.Upstreams)
	for at := range p.Upstreams {
		u := &p.Upstreams[at]
		for _, text := range []*string{&u.Name, &u.Datacenter, &u.Peer, &u.Namespace, &u.Partition} {
			*text = m.text(catalog.FieldUpstreams, *text)
		}
	}
	return &p
}

func (m *objectMasker) entry(raw *catalog.Entry) *catalog.Entry {
	if raw == nil {
		return nil
	}
	masked := m.masker.Entry(raw)
	if len(m.earlier) > 0 {
		// What the file has masked, and this run would not, stays masked while it has the same value.
		var paths, kept []secret.Field
		for _, path := range m.earlier {
			paths = append(paths, secret.Field{Owner: m.owner, Path: path})
		}
		hidden := configentry.Compare(masked, raw)
		for _, f := range configentry.Compare(secret.New(m.key, nil, paths).Entry(raw), raw) {
			if m.earlier[m.digestOf(f.Field, f.After)] != "" &&
				!slices.ContainsFunc(hidden, func(h catalog.FieldChange) bool { return h.Field == f.Field }) {
				kept = append(kept, secret.Field{Owner: m.owner, Path: f.Field})
			}
		}
		masked = secret.New(m.key, nil, kept).Entry(masked)
	}
	for _, f := range configentry.Compare(masked, raw) {
		m.made[m.digestOf(f.Field, f.After)] = f.Field
	}
	return masked
}

func (m *objectMasker) digestOf(path string, raw catalog.Value) int {
	return m.digest(path, raw.String())
}

// onlyMasked reports whether the stored entry and the one just masked differ in how a value is masked, and not in it.
func (m *objectMasker) onlyMasked(f catalog.FieldChange) bool {
	for digest, path := range m.made {
		if path == f.Field && (m.earlier[digest] != "" || digest == m.digestOf(path, f.Before)) {
			return true
		}
	}
	return false
}
