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

// PlanAction is what a change to the specs would do to a finding's subject.
type PlanAction string

// The actions.
const (
	PlanAdd    PlanAction = "add"
	PlanAlter  PlanAction = "alter"
	PlanRemove PlanAction = "remove"
	PlanBreak  PlanAction = "break"
)

// BaselineSummary is what a report says of an earlier one.
type BaselineSummary struct {
	Absent []Absent `json:"absent"`
	// IsPlan is true if both reports are of one snapshot, so that the specs alone make the difference.
	IsPlan bool `json:"is_plan,omitempty"`
}

// Absent names a finding that only the earlier report has. It is not known to be fixed.
type Absent struct {
	ID      string `json:"id"`
	Rule    string `json:"rule"`
	Subject string `json:"subject"`
	Field   string `json:"field"`
}
