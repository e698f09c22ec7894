package timetext_test

import (
	"fmt"
	"testing"
	"time"

	"consul-auditor/internal/testkit/testenv"
	"consul-auditor/internal/timetext"
)

func TestParseTime(t *testing.T) {
	now := time.Date(2027, time.January, 2, 14, 30, 0, 0, time.UTC).In(time.FixedZone("", 11*3600))
	for text, want := range map[string]string{
		"now": "02 14:30:00", "2h": "02 12:30:00", "1d": "01 14:30:00", "2027-01-01": "01 00:00:00",
		"14:05": "02 14:05:00", "9:05": "02 09:05:00", "14:30:01": "01 14:30:01", "14:05Z": "02 14:05:00", "23:05-08:00": "02 07:05:00",
		"2027-01-01 14:05": "01 14:05:00", "2027-01-01 14:05:06Z": "01 14:05:06", "2027-01-01T14:05:06.5+01:00": "01 13:05:06",
	} {
		at, err := timetext.ParseTime(text, now)
		testenv.Must(t, err)
		testenv.Same(t, text+" is "+at.UTC().Format("02 15:04:05"), text+" is "+want)
	}
	for _, text := range []string{"", "14", "25:00", "-2h", "2027-13-01", "yesterday"} {
		_, err := timetext.ParseTime(text, now)
		testenv.Contains(t, fmt.Sprint(err), "give a while ago")
	}
}
