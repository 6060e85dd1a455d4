// Queries and edits on the calibration page's `marks` object, whose schema is CalibrationInput in calibration_input.py.
// A point is an [x, y] array in image pixels. A length is [start, end, text], with corner numbers counted from 1.

// Two taps that span a rectangle with a lower aspect ratio are consecutive polygon vertices, not opposite corners.
const MIN_RECTANGLE_ASPECT = 0.2;

// Returns the non-empty shapes. `field` is the key under which the server reports the shape's errors.
export function listShapes(marks) {
  return [
    {kind: "corners", field: "floor.points_px", label: "Floor corners", points: marks.corners},
    {kind: "outline", field: "outline", label: "Outline", points: marks.outline},
    ...marks.walls.map((points, index) => ({kind: "wall", field: `wall-${index}`, label: `Wall ${index + 1}`, points})),
    ...marks.zones.map((zone, index) => ({kind: "zone", field: `zone-${index}`, label: zone.name, points: zone.points, zone})),
  ].filter(shape => shape.points.length);
}

export const computeDistance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);

// Returns the lengths that need an input: the sides, the diagonals from corner 1, and any other pair that has a length.
export function listLengthFields(marks) {
  const cornerCount = marks.corners.length, pairs = [];
  for (let start = 1; start <= cornerCount && cornerCount >= 4; start++) pairs.push([start, start % cornerCount + 1]);
  for (let end = 3; end < cornerCount; end++) pairs.push([1, end]);
  const extraLengths = marks.lengths.filter(entry => !pairs.some(pair => isSamePair(entry, pair)));
  return [...pairs.map(pair => marks.lengths.find(entry => isSamePair(entry, pair)) ?? [...pair, ""]), ...extraLengths];
}

const isSamePair = ([a, b], [c, d]) => (a === c && b === d) || (a === d && b === c);

export function setLength(marks, start, end, text) {
  const entry = marks.lengths.find(entry => isSamePair(entry, [start, end]));
  if (entry) entry[2] = text;
  else marks.lengths.push([start, end, text]);
}

// Inserting or removing a corner renumbers the lengths, so that each stays attached to the same two corners.
export function insertPoint(marks, points, index, point) {
  points.splice(index, 0, point);
  if (points === marks.corners) marks.lengths = marks.lengths.map(([start, end, text]) => [start + (start > index), end + (end > index), text]);
}

export function removePoints(marks, points, index, count = 1) {
  points.splice(index, count);
  if (points === marks.corners) {
    const remainingLengths = marks.lengths.filter(entry => entry.slice(0, 2).every(corner => corner <= index || corner > index + count));
    marks.lengths = remainingLengths.map(([start, end, text]) => [start - count * (start > index), end - count * (end > index), text]);
  }
  marks.walls = marks.walls.filter(wall => wall.length);
  marks.zones = marks.zones.filter(zone => zone.points.length);
  marks.whole_pen &&= marks.corners.length > 0;
}

// Finds the edge where inserting `point` adds the least length. Returns the insertion index and the distance to that edge.
export function findInsertionEdge(points, point, isClosed) {
  let best = {index: points.length, addedLength: Infinity, distance: Infinity};
  for (let index = 1; index < points.length + isClosed; index++) {
    const start = points[index - 1], end = points[index % points.length], length = computeDistance(start, end) || 1;
    const addedLength = computeDistance(start, point) + computeDistance(point, end) - length;
    const fraction = ((point[0] - start[0]) * (end[0] - start[0]) + (point[1] - start[1]) * (end[1] - start[1])) / length ** 2;
    const projection = start.map((value, axis) => value + Math.min(Math.max(fraction, 0), 1) * (end[axis] - value));
    if (addedLength <= best.addedLength) best = {index, addedLength, distance: computeDistance(point, projection)};
  }
  return best;
}

// Appends a corner. The fourth is inserted where the edges do not cross, so that a deleted corner can be restored.
export function addCorner(marks, point) {
  const corners = marks.corners;
  insertPoint(marks, corners, corners.length === 3 ? findInsertionEdge(corners, point, true).index : corners.length, point);
}

// Adds an empty zone with a unique name, and returns its array of points.
export function createZone(marks, baseName) {
  let name = baseName;
  for (let suffix = 2; marks.zones.some(zone => zone.name.toLowerCase() === name); suffix++) name = baseName + suffix;
  marks.zones.push({name, points: []});
  return marks.zones.at(-1).points;
}

// Adds a point, and expands two opposite corners to a rectangle. Returns whether the zone is complete.
export function addZonePoint(points, point) {
  points.push(point);
  if (points.length === 2) {
    const [[left, top], [right, bottom]] = points, sides = [Math.abs(right - left), Math.abs(bottom - top)];
    if (Math.min(...sides) > MIN_RECTANGLE_ASPECT * Math.max(...sides)) points.splice(1, 1, [right, top], point, [left, bottom]);
  }
  return points.length >= 4;
}
