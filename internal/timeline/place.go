package timeline

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Rank orders the lines of one instant: what happened comes before what was made of it.
type Rank int

// The ranks.
const (
	RankChange Rank = iota
	RankHealth
	RankUnwatched
	RankFinding
	RankSilence
)

// Place is where a line stands in the timeline. No two lines share one, and it does not move as history grows.
type Place struct {
	Time time.Time
	Rank Rank
	// Seq orders the changes of one instant, and the turns of one finding. Key is the ID of a finding or a silence.
	Key string
	Seq int64
}

// IsZero reports whether this is no place.
func (p Place) IsZero() bool { return p.Time.IsZero() }

// Compare puts the earlier place first.
func (p Place) Compare(o Place) int {
	if order := p.Time.Compare(o.Time); order != 0 {
		return order
	}
	return cmp.Or(cmp.Compare(p.Rank, o.Rank), strings.Compare(p.Key, o.Key), cmp.Compare(p.Seq, o.Seq))
}

// String gives the form that a URL holds.
func (p Place) String() string {
	return strconv.FormatInt(p.Time.UnixNano(), 10) + "." + strconv.Itoa(int(p.Rank)) + "." + strconv.FormatInt(p.Seq, 10) + "." + p.Key
}

// ParsePlace reads what String wrote.
func ParsePlace(text string) (Place, error) {
	var p Place
	var nanoseconds int64
	if _, err := fmt.Sscanf(text, "%d.%d.%d.", &nanoseconds, &p.Rank, &p.Seq); err != nil {
		return Place{}, fmt.Errorf("%q is no place in the timeline", text)
	}
	p.Time = time.Unix(0, nanoseconds).UTC()
	p.Key = text[strings.LastIndex(text, ".")+1:]
	return p, nil
}
