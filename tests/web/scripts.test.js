// The page's logic that needs no browser.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate as settled } from "node:timers/promises";

import { partsOf, slideAddress, typedAddress } from "../../qcnet/web/static/address.js";
import { namesOf } from "../../qcnet/web/static/keys.js";
import { Maps } from "../../qcnet/web/static/maps.js";
import { Blocks, decodeOutlines } from "../../qcnet/web/static/outlines.js";

globalThis.Path2D = class {
  lines = [];
  moveTo = (x, y) => this.lines.push([x, y]);
  lineTo = (x, y) => this.lines.at(-1).push(x, y);
};

test("an address carries any slide's name", () => {
  for (const id of ["a/b", "50% é#?", "case 12"])
    assert.deepEqual(partsOf(slideAddress(id, 3.9, 4)), ["slide", id, "3", "4"]);
  assert.deepEqual(partsOf("#slide/50%"), ["slide", "50%"]);
});

test("a place may be typed, or pasted from a table or a link", () => {
  const ids = ["case", "case 12", "12", 'a,"b"', "=x"];
  const places = {
    "case 12": "#slide/case%2012",
    "case 12 34": "#slide/case/12/34",
    " case 12 34 56 ": "#slide/case%2012/34/56",
    "case\t512\t1024\t512\t512": "#slide/case/512/1024",
    "case  ·  x 5, y 6": "#slide/case/5/6",
    '"a,""b""",1.5,2,0.3': "#slide/a%2C%22b%22/1/2",
    "'=x,1,2": "#slide/%3Dx/1/2",
    "12 340": "#slide/open/12/340",
    "http://127.0.0.1:8470/#slide/case/1/2": "#slide/case/1/2",
    "cases 1 2": null,
    "": null,
  };
  for (const [text, address] of Object.entries(places))
    assert.equal(typedAddress(text, ids, "open"), address, text);
  assert.equal(typedAddress("1 2", ids, false), null);
});

test("a key goes by its character first, and then by its place", () => {
  const presses = [
    [{ key: "-", code: "Digit6" }, ["-", "6"]],
    [{ key: "é", code: "Digit2" }, ["É", "2"]],
    [{ key: "a", code: "KeyQ" }, ["A"]],
    [{ key: "г", code: "KeyU" }, ["Г", "U"]],
    [{ key: "я", code: "KeyZ", ctrlKey: true }, ["U"]],
    [{ key: "z", code: "KeyY", metaKey: true }, ["U"]],
    [{ key: "Z", code: "KeyZ", metaKey: true, shiftKey: true }, ["Y"]],
    [{ key: "+", code: "Digit3", ctrlKey: true, altKey: true }, ["+"]],
    [{ key: "n", code: "KeyN", ctrlKey: true }, []],
    [{ key: "1", code: "Digit1", altKey: true }, []],
  ];
  for (const [press, names] of presses) assert.deepEqual(namesOf(press), names, press.key);
});

test("outlines are read in blocks of groups of lines", () => {
  const values = [2, 2, 2, 1, 0, 1, 2, 3, 4, 5, 0, 0, 1, 1, 1, 6, 7];
  const blocks = decodeOutlines(new Float32Array(values).buffer);
  const lines = blocks.map((groups) => groups.map(({ path }) => path.lines.join(" ")));
  assert.deepEqual(lines, [["0,1,2,3 4,5", ""], [], ["6,7"]]);
});

test("blocks are fetched from the middle, once each, and again after a failure", async () => {
  const asked = [];
  let reachable = false;
  const fetch = async (query) => {
    asked.push(query);
    return reachable ? new Float32Array(query.match(/row/g).length).buffer : null;
  };
  const blocks = new Blocks({ block: 100, size: [300, 100] }, fetch, () => {});
  const look = async () => {
    blocks.covering({ x: -50, y: 0, width: 400, height: 90 });
    await settled();
    return blocks.covering({ x: -50, y: 0, width: 400, height: 90 }).map(({ x }) => x);
  };
  assert.deepEqual(await look(), []);
  reachable = true;
  blocks.retry();
  assert.deepEqual(await look(), [100, 0, 200]);
  assert.deepEqual(asked, Array(2).fill("column=1&row=0&column=0&row=0&column=2&row=0"));
});

test("the worst place is usable, unanswered and not yet visited", () => {
  const maps = new Maps({ size: [50, 15], patch: [10, 20] });
  const cell = (quality, cause = 254) => [0, 0, 0, 0, 90, quality, cause];
  maps.setLabels(Uint8Array.of(0, 254, 254, 254, 255), []);
  maps.setScores(Uint8Array.from([cell(1), cell(2, 0), cell(70), cell(30), cell(255)].flat()), []);
  assert.deepEqual(
    [[], [3], [3, 2]].map((visited) => maps.worst(new Set(visited))),
    [3, 2, null],
  );
  assert.deepEqual(
    [35, 45, 50].map((x) => maps.cellAt({ x, y: 14 })),
    [3, null, null],
  );
});

test("a stroke stays on the map while it is saved, and is wiped if that fails", () => {
  const maps = new Maps({ size: [20, 10], patch: [10, 10] });
  const [kept, lost] = [0, 1].map((label) => ({ label, cells: new Set() }));
  maps.setLabels(Uint8Array.of(254, 254), []);
  maps.add(kept, 0);
  maps.add(lost, 1);
  maps.setLabels(Uint8Array.of(254, 254), []);
  assert.deepEqual([...maps.labels], [0, 1]);
  maps.settle(kept, true);
  maps.settle(lost, false);
  assert.deepEqual([...maps.labels], [0, 254]);
});
