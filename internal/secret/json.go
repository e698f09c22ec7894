package secret

import "consul-auditor/internal/catalog"

// Entry masks the credentials in a config entry, in a copy.
func (m *Masker) Entry(e *catalog.Entry) *catalog.Entry {
	masked := *e
	masked.Body = nil
	return &masked
}
