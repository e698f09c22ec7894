package store

import (
	"database/sql"
	"database/sql/driver"

	"consul-auditor/internal/catalog"
)

// largeService is the size in bytes beyond which a service's instances have a row each. They keep it for as long as the service lives.
const largeService = 256 << 10

// bodyOfLarge stands in a large service's own row. No other service has an empty list.
const bodyOfLarge = storedText("[]")

// storedText is a column that has been encoded already.
type storedText string

func (s storedText) Value() (driver.Value, error) { return string(s), nil }

// readInstances gives those of a large service, in the order of compareRecords.
func readInstances(t *tx, key objectKey) []instanceRecord {
	var records []instanceRecord
	var body sql.RawBytes
	t.each(`SELECT body FROM instances`+whereObject+` ORDER BY node, id`, key.columns(), list(&body), func() {
		var record instanceRecord
		decodeRecord(t, body, &record)
		records = append(records, record)
	})
	return records
}

// saveInstances gives the body for a service's row. Of a large service, it writes the instances that differ from the old ones.
func saveInstances(t *tx, key objectKey, old *storedRow, live []instanceRecord) driver.Valuer {
	stored := old.instances
	if !old.isLarge {
		body, err := asJSON(&live).text()
		t.fail(err)
		if len(body) <= largeService {
			return storedText(body)
		}
		stored = nil
	}
	for before, after := range catalog.Pairs(stored, live, compareRecords) {
		switch {
		case after == nil:
			t.exec(`DELETE FROM instances`+whereObject+` AND node = ? AND id = ?`, append(key.columns(), before.Node, before.ID)...)
		case before == nil || !before.equal(after):
			t.exec(`INSERT OR REPLACE INTO instances VALUES ($history, ?, ?, ?, ?, ?, ?, ?, ?)`,
				append(key.columns(), after.Node, after.ID, asJSON(after))...)
		}
	}
	return bodyOfLarge
}
