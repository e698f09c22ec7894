package daemon_test

import (
	"testing"
	"time"

	"consul-auditor/internal/daemon"
)

func TestSchedules(t *testing.T) {
	saturday := time.Date(2027, 1, 2, 10, 1, 0, 0, time.FixedZone("east", 3600))
	for text, want := range map[string]string{
		"*/15 * * * *": "Sat 09:15", "0 7 * * *": "Sun 07:00", "CRON_TZ=Asia/Tokyo 0 7 * * *": "Sat 22:00", "@hourly": "Sat 10:00", " @every 90m ": "Sat 10:31",
		"0 0 * * 7": "Sun 00:00", "0 0 * * 5-7": "Sun 00:00", "0 0 * * 3,7": "Sun 00:00",
		"@every 1d": "Sun 09:01", "0 0 * * mon-sun": "Sun 00:00", "0 0 * * FRI-SUN,tue": "Sun 00:00", "0 0 * * 1-7/2": "Sun 00:00",
		"0 0 * * 2-7/2": "Tue 00:00", "0 0 * * sun-sun": "Sun 00:00", "*/60 * * * *": "Sat 10:00",
		"*/90 * * * *": "", "0 */25 * * *": "", "0 0 * * xyz-7": "", "@every soon": "",
		"": "", "TZ=UTC": "", "TZ= * * * * *": "", "TZ=Nowhere/Land * * * * *": "", "0 0 30 2 *": "", "@every 0s": "", "@every -1h": "", "* * * *": "", "*/0 * * * *": "",
	} {
		schedule, err := daemon.ParseSchedule(text)
		got := ""
		if err == nil {
			got = schedule.Next(saturday).UTC().Format("Mon 15:04")
		}
		if got != want {
			t.Errorf("%q next fires at %q (%v), want %q", text, got, err, want)
		}
	}
}
