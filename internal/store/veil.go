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

// seals holds a keyed digest of each value that was masked in an object. With it goes the text that stands for
// the value or, in a config entry, its path. Runs with other specs mask other values: the seals let them tell
// whether a masked value has changed, and keep it masked.
type seals map[int]string

// veil masks one object.
type veil struct {
	key   []byte
	owner string
	// masker is nil to mask only what the file has masked, so that the outcome can be compared with the file.
	masker *secret.Masker
	// earlier are the seals in the file, and made those of this veil's outcome.
	earlier, made seals
	// done holds the values met so far, as a service's instances repeat them.
	done map[[2]string]string
}

func newVeil(key []byte, owner string, masker *secret.Masker, earlier seals) *veil {
	return &veil{key: key, owner: owner, masker: masker, earlier: earlier, made: seals{}, done: map[[2]string]string{}}
}

// seal is negative, so that it can stand in for a port.
func (v *veil) seal(path, raw string) int {
	mac := hmac.New(sha256.New, v.key)
	mac.Write([]byte(path + "\x00" + raw))
	return -1 - int(binary.BigEndian.Uint32(mac.Sum(nil))>>1)
}

func (v *veil) text(path, raw string) string {
	if masked, ok := v.done[[2]string{path, raw}]; ok {
		return masked
	}
	masked := raw
	if len(v.earlier) > 0 {
		masked = cmp.Or(v.earlier[v.seal(path, raw)], raw)
	}
	if v.masker != nil {
		masked = v.masker.Field(v.owner, path, masked)
	}
	if masked != raw {
		v.made[v.seal(path, raw)] = masked
	}
	v.done[[2]string{path, raw}] = masked
	return masked
}

func (v *veil) port(port int) int {
	if raw := strconv.Itoa(port); v.text("port", raw) != raw {
		return v.seal("port", raw)
	}
	return port
}

// showPorts puts the masked text in the place of each seal that stood in for a port.
func (v *veil) showPorts(changes []catalog.Change) {
	for _, c := range changes {
		for at := range c.Fields {
			for _, value := range []*catalog.Value{&c.Fields[at].Before, &c.Fields[at].After} {
				if seal, err := strconv.Atoi(value.Text); err == nil && c.Fields[at].Field == "port" && v.earlier[seal] != "" {
					*value = catalog.Text(v.earlier[seal])
				}
			}
		}
	}
}

func (v *veil) meta(meta map[string]string) map[string]string {
	masked := make(map[string]string, len(meta))
	for key, value := range meta {
		masked[key] = v.text("meta."+key, value)
	}
	return masked
}

func (v *veil) node(n *catalog.Node) *catalog.Node {
	if n == nil {
		return nil
	}
	masked := *n
	masked.Address, masked.Meta = v.text("address", n.Address), v.meta(n.Meta)
	return &masked
}

func (v *veil) instances(instances []*catalog.Instance) []*catalog.Instance {
	if v.masker == nil && len(v.earlier) == 0 {
		return instances
	}
	masked := make([]*catalog.Instance, len(instances))
	for at, raw := range instances {
		i := *raw
		i.Address, i.Port, i.Meta, i.Tags = v.text("address", i.Address), v.port(i.Port), v.meta(i.Meta), slices.Clone(i.Tags)
		for t, tag := range i.Tags {
			i.Tags[t] = v.text("tags", tag)
		}
		if i.Proxy != nil {
			i.Proxy = &catalog.Proxy{Upstreams: slices.Clone(i.Proxy.Upstreams)}
			for u, upstream := range i.Proxy.Upstreams {
				i.Proxy.Upstreams[u].Name = v.text("upstreams", upstream.Name)
			}
		}
		masked[at] = &i
	}
	return masked
}

func (v *veil) entry(raw *catalog.Entry) *catalog.Entry {
	if raw == nil {
		return nil
	}
	masked := v.masker.Entry(raw)
	if len(v.earlier) > 0 {
		// What the file has masked, and this run would not, stays masked while it has the same value.
		var paths, kept []secret.Field
		for _, path := range v.earlier {
			paths = append(paths, secret.Field{Owner: v.owner, Path: path})
		}
		hidden := configentry.Compare(masked, raw)
		for _, f := range configentry.Compare(secret.New(v.key, nil, paths).Entry(raw), raw) {
			if v.earlier[v.sealOf(f.Field, f.After)] != "" &&
				!slices.ContainsFunc(hidden, func(h catalog.FieldChange) bool { return h.Field == f.Field }) {
				kept = append(kept, secret.Field{Owner: v.owner, Path: f.Field})
			}
		}
		masked = secret.New(v.key, nil, kept).Entry(masked)
	}
	for _, f := range configentry.Compare(masked, raw) {
		v.made[v.sealOf(f.Field, f.After)] = f.Field
	}
	return masked
}

func (v *veil) sealOf(path string, raw catalog.Value) int { return v.seal(path, raw.String()) }

// onlyMasked reports whether the stored entry and the one just masked differ in how a value is masked, and not in it.
func (v *veil) onlyMasked(f catalog.FieldChange) bool {
	for seal, path := range v.made {
		if path == f.Field && (v.earlier[seal] != "" || seal == v.sealOf(path, f.Before)) {
			return true
		}
	}
	return false
}
