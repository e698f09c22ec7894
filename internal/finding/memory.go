package finding

import (
	"time"

	"consul-auditor/internal/catalog"
)

// Memory is what is known of the time before an audit, from earlier runs and from watching.
// The zero value knows nothing.
type Memory struct {
	// Changes are masked, oldest first, gaps included.
	Changes []catalog.Change
	// Looks are the stretches in which the catalog was seen, oldest first, the present one included.
	// A plain scan is a stretch of no length.
	Looks []Look
	// Open holds the audit's unresolved findings by ID, waived ones included.
	Open map[string]Finding
	// CriticalSince says since when each critical instance has been seen critical without a break.
	CriticalSince map[catalog.InstanceKey]time.Time
	// Jobs holds the Nomad jobs, as NAMESPACE/NAME, that this audit has seen running.
	Jobs map[string]bool
}

// Look is a stretch of time in which the catalog was followed.
type Look struct{ From, To time.Time }
