package store

import (
	"database/sql"
	"fmt"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// storedRow is a row of the stored catalog. Of node, instances, entry and view it has one.
type storedRow struct {
	objectKey
	digests   digests
	node      *nodeRecord
	instances []instanceRecord
	entry     *entryRecord
	view      *viewRecord
	// isLarge is true for a service whose instances have a row each.
	isLarge bool
}

// version is a row of the earlier versions. That of a service holds one instance.
type version struct {
	storedRow
	row          int64
	began, ended instant
}

// decodeRecord is several times as fast as encoding/json, which counts where a whole catalog is read.
func decodeRecord[R any](t *tx, body []byte, record *R) {
	if err := jsonv2.Unmarshal(body, record, jsontext.AllowDuplicateNames(true)); err != nil {
		t.fail(fmt.Errorf("%w (%w)", ErrDamaged, err))
	}
}

func (o *storedRow) decode(t *tx, body []byte) {
	switch o.kind {
	case kindNode:
		o.node = &nodeRecord{}
		decodeRecord(t, body, o.node)
	case kindService:
		decodeRecord(t, body, &o.instances)
	case kindSite:
		o.view = &viewRecord{}
		decodeRecord(t, body, o.view)
	default:
		o.entry = &entryRecord{}
		decodeRecord(t, body, o.entry)
	}
}

const keyColumns = `datacenter, partition, namespace, kind, name`

func (k *objectKey) places() []any {
	return list(&k.Datacenter, &k.Partition, &k.Namespace, &k.kind, &k.name)
}

func eachObject(t *tx, where string, args []any, visit func(*storedRow)) {
	var o storedRow
	var body sql.RawBytes
	t.each(`SELECT `+keyColumns+`, digests, body FROM objects`+where, args, append(o.places(), asJSON(&o.digests), &body), func() {
		row := o
		row.decode(t, body)
		row.isLarge = row.kind == kindService && len(row.instances) == 0
		if row.isLarge {
			row.instances = readInstances(t, row.objectKey)
		}
		if t.err == nil {
			visit(&row)
		}
	})
}

// readObject gives an empty row for an object that is not stored.
func readObject(t *tx, object difference) *storedRow {
	stored := &storedRow{}
	if object.stored {
		eachObject(t, whereObject, object.columns(), func(row *storedRow) { stored = row })
	}
	return stored
}

// eachVersion takes the clauses after FROM, which must join versioned and versions.
func eachVersion(t *tx, from string, args []any, visit func(*version)) {
	var v version
	var body sql.RawBytes
	query := `SELECT ` + keyColumns + `, versions.rowid, began, versions.ended, body FROM ` + from
	t.each(query, args, append(v.places(), &v.row, &v.began, &v.ended, &body), func() {
		row := v
		if row.kind == kindService {
			row.instances = make([]instanceRecord, 1)
			decodeRecord(t, body, &row.instances[0])
		} else {
			row.decode(t, body)
		}
		if t.err == nil {
			visit(&row)
		}
	})
}

// versionsInRange takes an object's key and two times.
const versionsInRange = `versioned CROSS JOIN versions INDEXED BY versions_object ON object = id` + whereObject +
	` AND versions.ended > ? AND began <= ?`

// eachVersionOf visits, oldest first, the versions of an object that held at some time from since to until.
func eachVersionOf(t *tx, key objectKey, since, until instant, visit func(*version)) {
	eachVersion(t, versionsInRange+` ORDER BY versions.ended`, append(key.columns(), since, until), visit)
}
