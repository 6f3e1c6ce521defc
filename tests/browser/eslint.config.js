import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { files: ["crates/**"], languageOptions: { sourceType: "script", globals: globals.browser } },
  { files: ["tests/clients/**"], languageOptions: { sourceType: "commonjs" } },
  { files: ["tests/**"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
