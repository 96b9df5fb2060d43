// What the server sends, as summaries.py and questions.py make it, and what a view is.

/** Level-0 x, y, width and height. */
type Box = [number, number, number, number];

interface Study {
  task: "candidates" | "tiles";
  metric: "PQ" | "Dice";
  classes: number;
  answers: string[];
  colours: string[];
  uncertain: string[];
  rejected: string[];
  unjudged: string;
  fewUncertain: number;
  judgesNuclei: boolean;
}

interface Measured {
  name: string;
  value: number;
  low: number;
  high: number;
}

interface State {
  run: string;
  /** Rises with any change. `answered` rises with the answers, and `scored` with the scores. */
  revision: number;
  answered: number;
  scored: number;
  name: string;
  who: string;
  study: Study | null;
  slides: { ready: number; all: number };
  preparing: boolean;
  patches: number;
  labels: number[];
  /** Each class's share of the tissue, or null for background. */
  fractions: (number | null)[] | null;
  cellTypes: { text: string; colour: string }[];
  model: {
    learner: string;
    fitted: { kind: string; round: number | null; labels: number } | null;
    busy: boolean;
    unlearnt: number;
    advice: string | null;
    note: string | null;
  };
  audit: (Measured & { count: number; findings: string[] }) | null;
  aim: "result" | "candidates" | "teach";
  accuracy: {
    count: number;
    figures: Measured[];
    candidates: Measured[];
    needed: Record<string, number | null>;
  } | null;
  export: { status: string; message: string; report: boolean; current: boolean };
  progress: [string, number, number | null][];
}

interface Frame {
  number: number;
  id: string;
  size: [number, number];
  patch: [number, number];
  bounds: Box;
  mpp: number[];
  tile: number;
  block: number;
}

interface Question {
  kind: "patch" | "nucleus" | "field";
  key: string;
  id: string;
  /** What is judged, and what is shown. */
  box: Box;
  view: Box;
  mpp: number;
  /** How many sets of outlines it shows side by side. */
  panels: number;
  pictureRoute: string;
  outlinesRoute: string;
  /** The position of the choice made earlier, and the points clicked. */
  given?: number;
  marks?: number[][];
  picture?: ImageBitmap;
  outlines?: { path: Path2D }[][];
  error?: Error;
}

/** Something that was undone or redone. */
interface Step {
  name: string;
  id: string;
  box: Box;
  undone: boolean;
  /** The view that asked its question, if one did. */
  view: string | null;
  /** The store's action as it was, and as it is now: a redone one gets a new number. */
  was: number | null;
  action: number | null;
}

interface View {
  element: HTMLElement;
  keys?(): Record<string, (event: Event) => unknown>;
  /** Hears of keys that act while they are held. Returns whether it used this one. */
  hold?(key: string, down: boolean): boolean;
  update?(state: State, before: State): unknown;
  /** Load again what was lost while the server was out of reach. */
  recover?(): unknown;
  /** Follow a new address, or show a step, without being rebuilt. Each returns whether it could. */
  go?(parts: string[]): boolean;
  show?(step: Step): boolean;
  close?(): unknown;
}

type ElementOf<Tag> = Tag extends `${infer Name}.${string}`
  ? ElementOf<Name>
  : HTMLElementTagNameMap[Tag & keyof HTMLElementTagNameMap];
