package store

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"strconv"
	"strings"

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
	done map[textAt]string
}

type textAt struct{ path, text string }

// idPath stands for an instance's ID, which no spec can mark as a field.
const idPath = "instance"

func newObjectMasker(key []byte, owner string, masker *secret.Masker) *objectMasker {
	return &objectMasker{key: key, owner: owner, masker: masker, made: digests{}, done: map[textAt]string{}}
}

// digestOf is negative, as in the files of every release.
func digestOf(key []byte, path, raw string) int {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(path + "\x00" + raw))
	return -1 - int(binary.BigEndian.Uint32(mac.Sum(nil))>>1)
}

func (m *objectMasker) text(path, raw string) string {
	if masked, ok := m.done[textAt{path, raw}]; ok {
		return masked
	}
	masked := raw
	if len(m.earlier) > 0 {
		masked = cmp.Or(m.earlier[digestOf(m.key, path, raw)], raw)
	}
	switch {
	case m.masker == nil:
	case path == idPath:
		masked = m.masker.ID(masked)
	default:
		masked = m.masker.Field(m.owner, path, masked)
	}
	if masked != raw {
		m.made[digestOf(m.key, path, raw)] = masked
	}
	m.done[textAt{path, raw}] = masked
	return masked
}

func (m *objectMasker) meta(meta map[string]string) map[string]string {
	masked := make(map[string]string, len(meta))
	for key, value := range meta {
		masked[key] = m.text("meta."+key, value)
	}
	return masked
}

// node masks a record in place. It leaves alone the meta, which the record shares with the catalog.
func (m *objectMasker) node(r *nodeRecord) *nodeRecord {
	r.Address = m.text("address", r.Address)
	r.Meta = m.meta(r.Meta)
	return r
}

// instances is node for a service's records, which it sorts by their masked IDs.
func (m *objectMasker) instances(records []instanceRecord) []instanceRecord {
	for at := range records {
		r := &records[at]
		r.ID = m.text(idPath, r.ID)
		r.Address = m.text("address", r.Address)
		if port := strconv.Itoa(r.Port); r.MaskedPort == "" && m.text("port", port) != port {
			r.MaskedPort = m.text("port", port)
			r.Port = 0
		}
		r.Meta = m.meta(r.Meta)
		r.Tags = slices.Clone(r.Tags)
		for n, tag := range r.Tags {
			r.Tags[n] = m.text("tags", tag)
		}
		m.proxy(r)
	}
	slices.SortFunc(records, compareRecords)
	return records
}

func compareRecords(a, b instanceRecord) int {
	return cmp.Or(strings.Compare(a.Node, b.Node), strings.Compare(a.ID, b.ID))
}

func (m *objectMasker) proxy(r *instanceRecord) {
	for at := range r.Upstreams {
		u := &r.Upstreams[at]
		for _, text := range []*string{&u.Name, &u.Datacenter, &u.Peer, &u.Namespace, &u.Partition} {
			*text = m.text(catalog.FieldUpstreams, *text)
		}
	}
	if p := r.Proxy; p != nil {
		p.DestinationService = m.text(catalog.FieldDestinationService, p.DestinationService)
		p.DestinationID = m.text(catalog.FieldDestinationID, p.DestinationID)
		p.LocalAddress = m.text(catalog.FieldLocalAddress, p.LocalAddress)
	}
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
			if m.earlier[m.digestOfValue(f.Field, f.After)] != "" &&
				!slices.ContainsFunc(hidden, func(h catalog.FieldChange) bool { return h.Field == f.Field }) {
				kept = append(kept, secret.Field{Owner: m.owner, Path: f.Field})
			}
		}
		masked = secret.New(m.key, nil, kept).Entry(masked)
	}
	for _, f := range configentry.Compare(masked, raw) {
		m.made[m.digestOfValue(f.Field, f.After)] = f.Field
	}
	return masked
}

func (m *objectMasker) digestOfValue(path string, raw catalog.Value) int {
	return digestOf(m.key, path, raw.String())
}

// onlyMasked reports whether the stored entry and the one just masked differ in how a value is masked, and not in it.
func (m *objectMasker) onlyMasked(f catalog.FieldChange) bool {
	for digest, path := range m.made {
		if path != f.Field {
			continue
		}
		if m.earlier[digest] != "" || digest == m.digestOfValue(path, f.Before) {
			return true
		}
	}
	return false
}
