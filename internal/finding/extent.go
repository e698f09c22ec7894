package finding

import (
	"fmt"
	"math"
	"strconv"
)

// Worsening says which way a finding gets worse, beside its severity.
type Worsening int

// The ways.
const (
	// ByCount is for a finding that is worse the more it is about.
	ByCount Worsening = iota
	// ByDistance is for one that is worse the further the actual number is from the expected one.
	ByDistance
	// ByRepeats is for one that counts events. That count grows for as long as the fault lasts.
	ByRepeats
)

// Extent measures a finding. Higher is worse.
func (w Worsening) Extent(f *Finding) int {
	if w != ByDistance {
		return f.Count
	}
	actual, err := strconv.Atoi(f.Actual.Text)
	if err != nil {
		return 1
	}
	least, most := rangeOf(f.Expected.Text)
	return max(least-actual, actual-most)
}

// rangeOf reads "3", "2 to 5" or "at least 2".
func rangeOf(text string) (least, most int) {
	if _, err := fmt.Sscanf(text, "at least %d", &least); err == nil {
		return least, math.MaxInt
	}
	_, _ = fmt.Sscanf(text, "%d to %d", &least, &most) // A single number leaves most at 0.
	return least, max(least, most)
}

// Extent measures the finding in its rule's way.
func (f *Finding) Extent() int { return f.Worsens.Extent(f) }
