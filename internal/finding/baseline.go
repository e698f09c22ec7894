package finding

// Comparison says how a finding stands against an earlier report. It is empty if none was given.
type Comparison string

// The comparisons.
const (
	NewSinceBaseline Comparison = "new"
	// WorseSinceBaseline is that of a finding that is more severe, or has a greater extent.
	WorseSinceBaseline Comparison = "worse"
	// ChangedSinceBaseline is that of one which is no worse, and whose spec expects something else now.
	ChangedSinceBaseline Comparison = "changed"
	InBaseline           Comparison = "unchanged"
)

// Excuses reports whether the earlier report keeps the finding from failing a run.
func (c Comparison) Excuses() bool { return c == InBaseline || c == ChangedSinceBaseline }

// BaselineSummary is what a report says of an earlier one.
type BaselineSummary struct {
	Absent []Absent `json:"absent"`
}

// Absent names a finding that only the earlier report has. It is not known to be fixed.
type Absent struct {
	ID      string `json:"id"`
	Rule    string `json:"rule"`
	Subject string `json:"subject"`
	Field   string `json:"field"`
}
