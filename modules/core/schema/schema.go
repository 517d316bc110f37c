package schema

import (
	"errors"
	"fmt"
	"slices"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/version"
)

// Rewrite converts one row's value. It is pure and idempotent, does not modify
// its arguments, and reports a row that needs nothing as unchanged.
type Rewrite func(key, value []byte) (rewritten []byte, changed bool, err error)

// Field is a part of a table's rows, or a way of encoding one.
type Field struct {
	Name string
	// Since is the release that introduced the field.
	Since version.Version
	// Up adds the field to an older row. Nil means that older rows are valid
	// as they are.
	Up Rewrite
	// Down takes the field out of a row. A field that is newer than its table
	// must have one.
	Down Rewrite
	// Lossy says that Down drops information instead of encoding it otherwise.
	Lossy bool
}

// Table describes one table of the backend. Going below Since drops its rows.
type Table struct {
	ID   backend.Table
	Name string
	// Holds says in a few words what the rows are.
	Holds string
	Since version.Version
	// Local tables belong to one member, and are not replicated.
	Local  bool
	Fields []Field
}

// Schema is a checked declaration. It is immutable.
type Schema struct {
	tables  []Table
	byID    [1 << 8]*Table
	cursors backend.Table
	// base is the oldest release that has any table.
	base version.Version
}

// New checks a declaration. Runs keep their cursor in the table cursors, which
// must be local and exist in the first release.
func New(cursors backend.Table, tables ...Table) (*Schema, error) {
	s := &Schema{tables: cloneTables(tables), cursors: cursors}
	slices.SortFunc(s.tables, func(a, b Table) int { return int(a.ID) - int(b.ID) })
	for i := range s.tables {
		t := &s.tables[i]
		if err := t.validate(); err != nil {
			return nil, fmt.Errorf("schema: table %d %q: %w", t.ID, t.Name, err)
		}
		if s.byID[t.ID] != nil {
			return nil, fmt.Errorf("schema: table %d is declared twice", t.ID)
		}
		s.byID[t.ID] = t
		if i == 0 || t.Since.Less(s.base) {
			s.base = t.Since
		}
	}
	if t := s.byID[cursors]; t == nil || !t.Local || t.Since != s.base {
		return nil, fmt.Errorf("schema: the cursors' table %d must be declared, local, and in the first release", cursors)
	}
	return s, nil
}

func (t *Table) validate() error {
	if t.Name == "" || t.Since.IsZero() {
		return errors.New("it needs a name and a release")
	}
	for i, f := range t.Fields {
		switch {
		case f.Name == "":
			return errors.New("a field has no name")
		case slices.ContainsFunc(t.Fields[:i], func(g Field) bool { return g.Name == f.Name }):
			return fmt.Errorf("field %q is declared twice", f.Name)
		case f.Since.Less(t.Since):
			return fmt.Errorf("field %q needs a release no older than its table's, %s", f.Name, t.Since)
		case t.Since.Less(f.Since) && f.Down == nil:
			return fmt.Errorf("field %q came in %s and has no way down", f.Name, f.Since)
		}
	}
	return nil
}

func cloneTables(tables []Table) []Table {
	tables = slices.Clone(tables)
	for i := range tables {
		tables[i].Fields = slices.Clone(tables[i].Fields)
	}
	return tables
}

// Tables returns every table, in order of number.
func (s *Schema) Tables() []Table { return cloneTables(s.tables) }

// Replicated returns the tables that members share at a version, in order of
// number.
func (s *Schema) Replicated(at version.Version) []Table {
	return slices.DeleteFunc(s.Tables(), func(t Table) bool { return t.Local || at.Less(t.Since) })
}

// Lower returns the rewrite that brings a row of any release down to a
// version, or nil if the table has not changed since then.
func (s *Schema) Lower(table backend.Table, to version.Version) Rewrite {
	t := s.byID[table]
	if t == nil {
		return nil
	}
	var downs []Rewrite
	for _, f := range slices.Backward(oldestFirst(t.Fields)) {
		if to.Less(f.Since) && f.Down != nil {
			downs = append(downs, f.Down)
		}
	}
	if len(downs) == 0 {
		return nil
	}
	return func(key, value []byte) ([]byte, bool, error) {
		touched := false
		for _, down := range downs {
			lowered, changed, err := down(key, value)
			if err != nil {
				return nil, false, err
			}
			if changed {
				value, touched = lowered, true
			}
		}
		return value, touched, nil
	}
}

func oldestFirst(fields []Field) []Field {
	return slices.SortedStableFunc(slices.Values(fields), func(a, b Field) int { return a.Since.Compare(b.Since) })
}
